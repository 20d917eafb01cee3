---
apiVersion: v1
kind: Pod
metadata:
  name: ${name}
  annotations: ${annotations}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: ${name}, labels: {kubernetes.io/service-name: chat}}
addressType: IPv4
ports: [{name: http, port: ${http}}]
endpoints: [{addresses: [127.0.0.1], targetRef: {kind: Pod, name: ${name}}}]
