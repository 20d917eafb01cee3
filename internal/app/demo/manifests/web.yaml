apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  ports: [{name: http, port: 80}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: plain
spec:
  rules:
    - host: plain.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: web, port: {name: http}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: shop
  annotations: {limpet.dev/affinity: cookie}
spec:
  rules:
    - host: shop.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: web, port: {name: http}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: meet
  annotations: {limpet.dev/affinity: "path:/rooms/{key},query:room"}
spec:
  rules:
    - host: meet.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: web, port: {name: http}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: each-pod
  annotations: {limpet.dev/pod-host: "{pod}.pods.example.com"}
spec:
  rules:
    - host: "*.pods.example.com"
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: web, port: {name: http}}}}
---
apiVersion: v1
kind: Service
metadata:
  name: sticky
spec:
  clusterIP: None
  sessionAffinity: ClientIP
---
# Without affinity, Limpet answers as cluster DNS does with it.
apiVersion: v1
kind: Service
metadata:
  name: ignored
spec:
  clusterIP: None
