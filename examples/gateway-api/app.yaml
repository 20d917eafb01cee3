# A canary release that moves no shopper: new sessions follow the weights, and a
# session keeps its pod however they change, even to 0.
# sessionPersistence needs the experimental channel of the Gateway API CRDs.
#   limpet serve -f examples/gateway-api
#   curl -b cookies -c cookies -H 'Host: shop.example.com' localhost:8000
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  name: limpet
spec:
  controllerName: limpet.dev/gateway
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: edge
spec:
  gatewayClassName: limpet
  listeners:
    - name: http
      port: 80 # served on --http
      protocol: HTTP
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: shop
spec:
  parentRefs:
    - name: edge
  hostnames: [shop.example.com]
  rules:
    - name: shop
      backendRefs:
        - {name: shop, port: 80, weight: 90}
        - {name: shop-canary, port: 80, weight: 10}
      sessionPersistence:
        type: Cookie
        sessionName: shop-session
        absoluteTimeout: 12h
---
apiVersion: v1
kind: Service
metadata:
  name: shop
spec:
  selector: {app: shop, track: stable}
  ports:
    - {name: http, port: 80, targetPort: 8080}
---
apiVersion: v1
kind: Service
metadata:
  name: shop-canary
spec:
  selector: {app: shop, track: canary}
  ports:
    - {name: http, port: 80, targetPort: 8080}
