# limpet forward needs nothing in the cluster but the pods.
#   kubectl apply -f examples/forward
#   limpet forward service/db 6379
#   limpet forward service/db 6379 --each-pod
apiVersion: v1
kind: Service
metadata:
  name: db
spec:
  clusterIP: None
  selector: {app: db}
  ports:
    - {name: valkey, port: 6379}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
spec:
  serviceName: db
  replicas: 3
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
    spec:
      containers:
        - name: valkey
          image: valkey/valkey:8
          ports:
            - {name: valkey, containerPort: 6379}
