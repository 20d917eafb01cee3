---
apiVersion: v1
kind: List
items:
  - apiVersion: discovery.k8s.io/v1
    kind: EndpointSlice
    metadata: {name: web-${i}, labels: {kubernetes.io/service-name: web}}
    addressType: IPv4
    ports: [{name: http, port: ${http}}]
    endpoints: [{addresses: [127.0.0.1], targetRef: {kind: Pod, name: ${name}}}]
  - apiVersion: discovery.k8s.io/v1
    kind: EndpointSlice
    metadata: {name: two-ports-${i}, labels: {kubernetes.io/service-name: two-ports}}
    addressType: IPv4
    ports: [{name: http, port: ${http}}, {name: data, port: ${data}}]
    endpoints: [{addresses: [127.0.0.1], targetRef: {kind: Pod, name: ${name}}}]
  - apiVersion: discovery.k8s.io/v1
    kind: EndpointSlice
    metadata: {name: first-port-${i}, labels: {kubernetes.io/service-name: first-port}}
    addressType: IPv4
    ports: [{name: http, port: ${http}}]
    endpoints: [{addresses: [127.0.0.1], hostname: first-${i}}]
  - apiVersion: discovery.k8s.io/v1
    kind: EndpointSlice
    metadata: {name: second-port-${i}, labels: {kubernetes.io/service-name: second-port}}
    addressType: IPv4
    ports: [{name: data, port: ${data}}]
    endpoints: [{addresses: [127.0.0.1], hostname: second-${i}}]
  # These addresses are only looked up.
  - apiVersion: discovery.k8s.io/v1
    kind: EndpointSlice
    metadata: {name: sticky-${i}, labels: {kubernetes.io/service-name: sticky}}
    addressType: IPv4
    endpoints: [{addresses: [127.0.0.1${i}], hostname: ${name}}]
  - apiVersion: discovery.k8s.io/v1
    kind: EndpointSlice
    metadata: {name: ignored-${i}, labels: {kubernetes.io/service-name: ignored}}
    addressType: IPv4
    endpoints: [{addresses: [127.0.0.1${i}], hostname: ${name}}]
