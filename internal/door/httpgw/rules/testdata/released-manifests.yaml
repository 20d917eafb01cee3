# What released-cookies.txt was issued for. Neither file may change.
{apiVersion: v1, kind: Service, metadata: {name: blue}, spec: {ports: [{name: a, port: 80}, {name: b, port: 81}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: green}, spec: {ports: [{name: a, port: 80}, {name: b, port: 81}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: own, annotations: {limpet.dev/affinity: cookie}}, spec: {ports: [{name: a, port: 80}, {name: b, port: 81}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: gke, annotations: {cloud.google.com/backend-config: '{"default": "sticky"}'}}, spec: {ports: [{name: a, port: 80}]}}
---
{apiVersion: cloud.google.com/v1, kind: BackendConfig, metadata: {name: sticky}, spec: {sessionAffinity: {affinityType: GENERATED_COOKIE}}}
---
{apiVersion: v1, kind: Service, metadata: {name: ruled}, spec: {ports: [{name: a, port: 80}]}}
---
apiVersion: gateway.networking.x-k8s.io/v1alpha1
kind: XBackendTrafficPolicy
metadata: {name: sticky}
spec: {targetRefs: [{group: "", kind: Service, name: ruled}], sessionPersistence: {sessionName: by-policy}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: plain
spec:
  rules:
    - host: plain.test
      http:
        paths:
          - {path: /own, pathType: Prefix, backend: {service: {name: own, port: {number: 80}}}}
          - {path: /gke, pathType: Prefix, backend: {service: {name: gke, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: nginx
  annotations:
    nginx.ingress.kubernetes.io/affinity: "cookie"
    nginx.ingress.kubernetes.io/session-cookie-path: "/"
spec:
  rules:
    - host: nginx.test
      http:
        paths:
          - {path: /first, pathType: Prefix, backend: {service: {name: blue, port: {number: 80}}}}
          - {path: /renamed, pathType: Prefix, backend: {service: {name: green, port: {number: 80}}}}
          - {path: /canary, pathType: Prefix, backend: {service: {name: blue, port: {number: 80}}}}
          - {path: /port, pathType: Prefix, backend: {service: {name: blue, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: nginx-canary
  annotations:
    nginx.ingress.kubernetes.io/canary: "true"
    nginx.ingress.kubernetes.io/canary-weight: "50"
spec:
  rules:
    - host: nginx.test
      http:
        paths:
          - {path: /canary, pathType: Prefix, backend: {service: {name: green, port: {number: 80}}}}
          - {path: /port, pathType: Prefix, backend: {service: {name: blue, port: {number: 81}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: java
  annotations:
    nginx.ingress.kubernetes.io/affinity: "cookie"
    nginx.ingress.kubernetes.io/session-cookie-name: "JSESSIONID"
spec:
  rules:
    - host: java.test
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: blue, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: mixed
  annotations:
    nginx.ingress.kubernetes.io/affinity: "cookie"
    nginx.ingress.kubernetes.io/session-cookie-name: "sid"
    nginx.ingress.kubernetes.io/session-cookie-path: "/"
spec:
  rules:
    - host: routes.test
      http:
        paths:
          - {path: /ingress, pathType: Prefix, backend: {service: {name: green, port: {number: 80}}}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: edge}, spec: {gatewayClassName: any, listeners: [{name: http, port: 80, protocol: HTTP}]}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop}
spec:
  parentRefs: [{name: edge}]
  hostnames: [routes.test]
  rules:
    - {matches: [{path: {value: /unnamed}}], sessionPersistence: {}, backendRefs: [{name: blue, port: 80}, {name: green, port: 80}]}
    - {name: cart, matches: [{path: {value: /named}}], sessionPersistence: {sessionName: cart}, backendRefs: [{name: blue, port: 80}]}
    - {matches: [{path: {value: /several}}, {path: {value: /more}, method: GET}], sessionPersistence: {}, backendRefs: [{name: blue, port: 80}]}
    - {matches: [{path: {value: /ports}}], sessionPersistence: {}, backendRefs: [{name: blue, port: 80}, {name: blue, port: 81}]}
    - {matches: [{path: {value: /own}}], backendRefs: [{name: own, port: 80}, {name: own, port: 81}]}
    - {matches: [{path: {value: /first}}], sessionPersistence: {cookie: {name: sid}}, backendRefs: [{name: blue, port: 80}]}
    - {matches: [{path: {value: /renamed}}], sessionPersistence: {cookie: {name: sid}}, backendRefs: [{name: blue, port: 80}]}
    - {matches: [{path: {value: /header}}], sessionPersistence: {type: Header}, backendRefs: [{name: blue, port: 80}]}
    - {matches: [{path: {value: /policy}}], backendRefs: [{name: ruled, port: 80}, {name: green, port: 80}]}
