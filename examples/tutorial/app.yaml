# The application of docs/tutorial.md, before any annotation. `ko apply` builds its image from main.go.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: meet
spec:
  replicas: 2
  selector:
    matchLabels: {app: meet}
  template:
    metadata:
      labels: {app: meet}
    spec:
      containers:
        - name: meet
          image: ko://limpet.dev/limpet/examples/tutorial
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          readinessProbe:
            tcpSocket: {port: 8080}
            periodSeconds: 2
---
apiVersion: v1
kind: Service
metadata:
  name: meet
spec:
  selector: {app: meet}
  ports:
    - {name: http, port: 80, targetPort: 8080}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: meet
spec:
  ingressClassName: limpet
  rules:
    - http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: meet, port: {name: http}}
