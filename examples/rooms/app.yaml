# Chat rooms that follow their members to another pod, with their whole log. main.go is the pods' server.
#   limpet serve -f examples/rooms
# Start the pods with `go run ./examples/rooms -listen 127.0.0.10:8080`, and likewise at .11 and .12.
# Join ws://localhost:8000/rooms/7, and move the room with `limpet pins move`. docs/app-headers.md has the rest.
apiVersion: v1
kind: Service
metadata:
  name: rooms
  annotations:
    limpet.dev/affinity: "path:/rooms/{key}"
    limpet.dev/app-headers: "true"
spec:
  selector: {app: rooms}
  ports:
    - {name: http, port: 80, targetPort: 8080}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: rooms
  annotations:
    # By this a pod asks another for a room's log, which any member of the room can read too.
    limpet.dev/pod-path: "/pods/{pod}"
spec:
  ingressClassName: limpet
  rules:
    - http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: rooms, port: {name: http}}
