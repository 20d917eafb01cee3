# Each client's lookups of "cache" give one pod; "cache-1.cache" still gives that pod.
#   limpet serve -f examples/headless --dns 127.0.0.1:1053
#   dig +short @127.0.0.1 -p 1053 cache.default.svc.cluster.local
apiVersion: v1
kind: Service
metadata:
  name: cache
  annotations:
    limpet.dev/affinity: client-ip # optional: it tells limpet doctor that Limpet answers for the name
spec:
  clusterIP: None
  selector: {app: cache}
  sessionAffinity: ClientIP
  sessionAffinityConfig:
    clientIP: {timeoutSeconds: 3600}
  ports:
    - {name: http, port: 8080}
