# A cookie that names a pod, so it holds behind any number of load balancers.
#   limpet serve -f examples/cookie
#   curl -b cookies -c cookies -H 'Host: shop.example.com' localhost:8000
apiVersion: v1
kind: Service
metadata:
  name: shop
spec:
  selector: {app: shop}
  ports:
    - {name: http, port: 80, targetPort: 8080}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: shop
  annotations:
    limpet.dev/affinity: cookie
    limpet.dev/cookie: "basket-pod; Max-Age=86400; SameSite=Lax"
spec:
  ingressClassName: limpet
  rules:
    - host: shop.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: shop, port: {name: http}}
