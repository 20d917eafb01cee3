---
apiVersion: v1
kind: Service
metadata:
  name: two-ports
  annotations: {limpet.dev/listen: "${port2}:1000,${port3}:1001"}
spec:
  sessionAffinity: ClientIP
  ports: [{name: http, port: 1000}, {name: data, port: 1001}]
---
# A Service for each port, with unrelated pod names, stands in for kube-proxy's table for each port.
apiVersion: v1
kind: Service
metadata:
  name: first-port
  annotations: {limpet.dev/listen: "${port0}:1000"}
spec:
  sessionAffinity: ClientIP
  ports: [{name: http, port: 1000}]
---
apiVersion: v1
kind: Service
metadata:
  name: second-port
  annotations: {limpet.dev/listen: "${port1}:1001"}
spec:
  sessionAffinity: ClientIP
  ports: [{name: data, port: 1001}]
