# A client gets one pod on all three ports, from the node agent or the stream door.
#   limpet serve -f examples/two-ports
#   curl localhost:11000 localhost:11001
apiVersion: v1
kind: Service
metadata:
  name: game
  annotations:
    limpet.dev/affinity: client-ip
    limpet.dev/listen: "11000:1000,11001:1001,15004:5004/udp"
spec:
  selector: {app: game}
  ports:
    - {name: lobby, port: 1000, targetPort: 8080}
    - {name: match, port: 1001, targetPort: 8081}
    - {name: voice, port: 5004, protocol: UDP}
