# Rendered from deploy/chart by deploy/render. To install:
#
#   kubectl create namespace limpet
#   KO_DOCKER_REPO=YOUR_REGISTRY ko apply -f deploy/limpet.yaml
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: "limpet.limpet"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: gateway
value: 1000000
description: Limpet's pods carry other pods' traffic, so they are scheduled before those and evicted after them.
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: limpet-valkey
  namespace: "limpet"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: valkey
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: limpet
      app.kubernetes.io/instance: "limpet"
      app.kubernetes.io/component: valkey
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: limpet
              app.kubernetes.io/instance: "limpet"
              app.kubernetes.io/component: gateway
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: limpet
  namespace: "limpet"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: gateway
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: limpet
      app.kubernetes.io/instance: "limpet"
      app.kubernetes.io/component: gateway
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: limpet
  namespace: "limpet"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: gateway
---
# Limpet records here which namespace serves each host and port.
apiVersion: v1
kind: ConfigMap
metadata:
  name: limpet-owners
  namespace: "limpet"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: gateway
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "limpet:limpet"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: gateway
rules:
  - apiGroups: [""]
    resources: [services, pods, secrets, configmaps, namespaces]
    verbs: [get, list, watch]
  # Pods on a cordoned node get no new sessions.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses, ingressclasses]
    verbs: [get, list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gateways, httproutes, grpcroutes, referencegrants, backendlbpolicies, backendtlspolicies, gatewayclasses]
    verbs: [get, list, watch]
  - apiGroups: [gateway.networking.x-k8s.io]
    resources: [xbackendtrafficpolicies]
    verbs: [get, list, watch]
  - apiGroups: [cloud.google.com]
    resources: [backendconfigs]
    verbs: [get, list, watch]
  # All that it writes outside its own namespace: status and Events.
  - apiGroups: [networking.k8s.io]
    resources: [ingresses/status]
    verbs: [update]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gateways/status, httproutes/status, grpcroutes/status, backendlbpolicies/status, backendtlspolicies/status, gatewayclasses/status]
    verbs: [update]
  - apiGroups: [gateway.networking.x-k8s.io]
    resources: [xbackendtrafficpolicies/status]
    verbs: [update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "limpet:limpet"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: gateway
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "limpet:limpet"}
subjects:
  - {kind: ServiceAccount, name: limpet, namespace: "limpet"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: limpet-owners
  namespace: "limpet"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: gateway
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [limpet-owners]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: limpet-owners
  namespace: "limpet"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: gateway
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: limpet-owners}
subjects:
  - {kind: ServiceAccount, name: limpet, namespace: "limpet"}
---
apiVersion: v1
kind: Service
metadata:
  name: limpet
  namespace: "limpet"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: gateway
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: gateway
  ports:
    - {name: http, port: 80, targetPort: http}
    - {name: https, port: 443, targetPort: https}
---
# For applications' preStop hooks, and for the replicas to find each other.
apiVersion: v1
kind: Service
metadata:
  name: limpet-admin
  namespace: "limpet"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: gateway
spec:
  selector:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: gateway
  ports:
    - {name: admin, port: 9090, targetPort: admin}
---
apiVersion: v1
kind: Service
metadata:
  name: limpet-valkey
  namespace: "limpet"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: valkey
spec:
  selector:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: valkey
  ports:
    - {name: valkey, port: 6379, targetPort: valkey}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: limpet
  namespace: "limpet"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: gateway
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: limpet
      app.kubernetes.io/instance: "limpet"
      app.kubernetes.io/component: gateway
  template:
    metadata:
      labels:
        app.kubernetes.io/component: gateway
        app.kubernetes.io/instance: limpet
        app.kubernetes.io/name: limpet
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: bodies
        prometheus.io/port: "9090"
        prometheus.io/scrape: "true"
    spec:
      serviceAccountName: limpet
      enableServiceLinks: false
      priorityClassName: "limpet.limpet"
      terminationGracePeriodSeconds: 1845
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: limpet
              app.kubernetes.io/instance: "limpet"
              app.kubernetes.io/component: gateway
      containers:
        - name: limpet
          image: "ko://limpet.dev/limpet/cmd/limpet"
          args:
            - serve
            - --http=:8080
            - --https=:8443
            - --admin=:9090
            - --peers=limpet/limpet-admin
            - --grace-period=1795s
            - --ingress-class=limpet
            - --gateway-controller=limpet.dev/gateway
            - --access-log=off
            - "--cookie-secret-file=/run/limpet/cookie/secret"
            - --owners=limpet/limpet-owners
            - --publish-service=limpet/limpet
            - --pins=valkey://limpet-valkey.limpet.svc:6379
            - --pins-password-file=/run/limpet/pins/password
            - "--direct-clients=none"
            - --body-buffer-dir=/run/limpet/bodies
            - --stream-ports=none
          env: [{"name":"GOMEMLIMIT","value":"921MiB"}]
          ports:
            - {name: http, containerPort: 8080}
            - {name: https, containerPort: 8443}
            - {name: admin, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          # Not --shutdown-delay, which fails readiness: until a balancer stops sending to this
          # node, kube-proxy needs a pod here, and uses a terminating one only while it is ready.
          lifecycle:
            preStop: {sleep: {seconds: 45}}
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 100m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: bodies, mountPath: /run/limpet/bodies}
            - {name: cookie, mountPath: /run/limpet/cookie, readOnly: true}
            - {name: pins, mountPath: /run/limpet/pins, readOnly: true}
      volumes:
        - {name: bodies, emptyDir: {}}
        - name: cookie
          secret: {secretName: "limpet-cookie"}
        - name: pins
          secret: {secretName: "limpet-valkey"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: limpet-valkey
  namespace: "limpet"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: valkey
spec:
  replicas: 1
  strategy: {type: Recreate} # two at once would each hold half the pins
  selector:
    matchLabels:
      app.kubernetes.io/name: limpet
      app.kubernetes.io/instance: "limpet"
      app.kubernetes.io/component: valkey
  template:
    metadata:
      labels:
        app.kubernetes.io/name: limpet
        app.kubernetes.io/instance: "limpet"
        app.kubernetes.io/component: valkey
      # The replicas write the pins back, so this volume need not keep a node from being removed.
      annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: data}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      priorityClassName: "limpet.limpet"
      containers:
        - name: valkey
          image: "valkey/valkey:9.1"
          command: [valkey-server]
          args:
            - --requirepass
            - $(PASSWORD)
            - --dir /run/valkey
            - --appendonly yes
            - --maxmemory 512mb
            - --maxmemory-policy noeviction
          env:
            - name: PASSWORD
              valueFrom:
                secretKeyRef: {name: "limpet-valkey", key: password}
          ports:
            - {name: valkey, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: valkey}
            periodSeconds: 2
          resources:
            limits:
              memory: 1536Mi
            requests:
              cpu: 50m
              memory: 768Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: data, mountPath: /run/valkey}
      volumes:
        - {name: data, emptyDir: {}}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: "limpet"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: gateway
spec:
  controller: limpet.dev/ingress
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: limpet-secrets
  namespace: "limpet"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: secrets
  annotations:
    helm.sh/hook: pre-install,pre-upgrade,pre-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: limpet-secrets
  namespace: "limpet"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: secrets
  annotations:
    helm.sh/hook: pre-install,pre-upgrade,pre-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: ["limpet-cookie","limpet-valkey"]
    verbs: [get, update]
  # RBAC cannot limit this by name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: limpet-secrets
  namespace: "limpet"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: secrets
  annotations:
    helm.sh/hook: pre-install,pre-upgrade,pre-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: limpet-secrets}
subjects:
  - {kind: ServiceAccount, name: limpet-secrets, namespace: "limpet"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: limpet-secrets
  namespace: "limpet"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: secrets
  annotations:
    helm.sh/hook: pre-install,pre-upgrade,pre-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  ttlSecondsAfterFinished: 60 # a Job cannot be changed, so it must be gone by the next kubectl apply
  template:
    metadata:
      # A mesh's sidecar would keep the Job from ending.
      labels:
        app.kubernetes.io/name: limpet
        app.kubernetes.io/instance: "limpet"
        app.kubernetes.io/component: secrets
        sidecar.istio.io/inject: "false"
      annotations: {linkerd.io/inject: disabled}
    spec:
      serviceAccountName: limpet-secrets
      restartPolicy: OnFailure
      enableServiceLinks: false
      containers:
        - name: limpet
          image: "ko://limpet.dev/limpet/cmd/limpet"
          args:
            - make-secrets
            - --namespace=limpet
            - --labels=app.kubernetes.io/name=limpet,app.kubernetes.io/instance=limpet
            - "limpet-cookie=secret"
            - "limpet-valkey=password"
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
