apiVersion: v1
kind: Service
metadata:
  name: chat
  annotations: {limpet.dev/affinity: "path:/rooms/{key}"}
spec:
  ports: [{name: http, port: 80}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: chat
spec:
  rules:
    - host: chat.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: chat, port: {name: http}}}}
