# In a cluster, Kubernetes writes this. With limpet serve -f, it says where the pods are.
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: game-local
  labels:
    kubernetes.io/service-name: game
addressType: IPv4
ports:
  - {name: lobby, port: 8080}
  - {name: match, port: 8081}
  - {name: voice, port: 5004, protocol: UDP}
endpoints:
  - addresses: [127.0.0.10]
    targetRef: {kind: Pod, name: game-0}
  - addresses: [127.0.0.11]
    targetRef: {kind: Pod, name: game-1}
  - addresses: [127.0.0.12]
    targetRef: {kind: Pod, name: game-2}
