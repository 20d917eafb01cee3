# In a cluster, Kubernetes writes this. With limpet serve -f, it says where the pods are.
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: rooms-local
  labels:
    kubernetes.io/service-name: rooms
addressType: IPv4
ports:
  - {name: http, port: 8080}
endpoints:
  - addresses: [127.0.0.10]
    targetRef: {kind: Pod, name: rooms-0}
  - addresses: [127.0.0.11]
    targetRef: {kind: Pod, name: rooms-1}
  - addresses: [127.0.0.12]
    targetRef: {kind: Pod, name: rooms-2}
