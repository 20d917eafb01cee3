# No affinity: the control that shows each test can fail.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: chat}
spec:
  defaultBackend: {service: {name: web, port: {name: http}}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  ports: [{name: http, port: 80}]
