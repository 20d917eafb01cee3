# In a cluster, Kubernetes writes these. With limpet serve -f, they say where the pods are.
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: shop-local
  labels:
    kubernetes.io/service-name: shop
addressType: IPv4
ports:
  - {name: http, port: 8080}
endpoints:
  - addresses: [127.0.0.10]
    targetRef: {kind: Pod, name: shop-0}
  - addresses: [127.0.0.11]
    targetRef: {kind: Pod, name: shop-1}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: shop-canary-local
  labels:
    kubernetes.io/service-name: shop-canary
addressType: IPv4
ports:
  - {name: http, port: 8080}
endpoints:
  - addresses: [127.0.0.12]
    targetRef: {kind: Pod, name: shop-canary-0}
