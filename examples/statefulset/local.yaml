# In a cluster, Kubernetes writes this. With limpet serve -f, it says where the pods are.
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: meet-local
  labels:
    kubernetes.io/service-name: meet
addressType: IPv4
ports:
  - {name: http, port: 8080}
endpoints:
  - addresses: [127.0.0.10]
    hostname: meet-0
    targetRef: {kind: Pod, name: meet-0}
  - addresses: [127.0.0.11]
    hostname: meet-1
    targetRef: {kind: Pod, name: meet-1}
  - addresses: [127.0.0.12]
    hostname: meet-2
    targetRef: {kind: Pod, name: meet-2}
