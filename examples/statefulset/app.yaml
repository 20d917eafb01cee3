# One Service. Everyone in a room meets on one pod, and each pod has a host and a path.
#   limpet serve -f examples/statefulset
#   curl -H 'Host: meet.example.com' localhost:8000/rooms/7
#   curl -H 'Host: meet.example.com' localhost:8000/pods/meet-2/health
#   curl -H 'Host: meet-1.pods.example.com' localhost:8000
apiVersion: v1
kind: Service
metadata:
  name: meet
spec:
  clusterIP: None
  selector: {app: meet}
  ports:
    - {name: http, port: 80, targetPort: 8080}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: rooms
  annotations:
    limpet.dev/affinity: "path:/rooms/{key},query:room"
    limpet.dev/on-failure: wait:30s
    limpet.dev/pod-path: "/pods/{pod}"
spec:
  ingressClassName: limpet
  rules:
    - host: meet.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: meet, port: {name: http}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: each-pod
  annotations:
    limpet.dev/pod-host: "meet-{ordinal}.pods.example.com"
spec:
  ingressClassName: limpet
  rules:
    - host: "*.pods.example.com"
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: meet, port: {name: http}}
