apiVersion: cloud.google.com/v1beta1
kind: BackendConfig
metadata: {name: sticky}
spec:
  sessionAffinity: {affinityType: GENERATED_COOKIE, affinityCookieTtlSec: 3600}
  timeoutSec: 600
---
apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    beta.cloud.google.com/backend-config: '{"ports": {"http": "sticky"}}'
spec:
  type: NodePort
  ports: [{name: http, port: 80, nodePort: 30080}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: chat}
spec:
  rules:
    - http:
        paths:
          - {path: /*, pathType: ImplementationSpecific, backend: {service: {name: web, port: {number: 80}}}}
