# In a cluster, Kubernetes writes this. With limpet serve -f, it says where the pods are.
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: cache-local
  labels:
    kubernetes.io/service-name: cache
addressType: IPv4
ports:
  - {name: http, port: 8080}
endpoints:
  - addresses: [127.0.0.10]
    hostname: cache-0
    targetRef: {kind: Pod, name: cache-0}
  - addresses: [127.0.0.11]
    hostname: cache-1
    targetRef: {kind: Pod, name: cache-1}
  - addresses: [127.0.0.12]
    hostname: cache-2
    targetRef: {kind: Pod, name: cache-2}
