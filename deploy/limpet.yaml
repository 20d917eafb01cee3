# Rendered from deploy/chart by deploy/render. To install:
#
#   kubectl create namespace limpet
#   KO_DOCKER_REPO=YOUR_REGISTRY ko apply -f deploy/limpet.yaml
#
# Before you delete it, end the holds: limpet hold --cleanup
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
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: limpet-hold
  namespace: "limpet"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: hold
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: limpet
      app.kubernetes.io/instance: "limpet"
      app.kubernetes.io/component: hold
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: limpet-hold
  namespace: "limpet"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: hold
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
# The replicas keep their certificate here.
apiVersion: v1
kind: Secret
metadata:
  name: limpet-hold
  namespace: "limpet"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: hold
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
  name: "limpet.limpet-hold"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: hold
rules:
  # The policies below limit what it may change.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, replicasets]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [limpet-hold]
    verbs: [list, watch, update, delete]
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
  # The journal reads a deleted pod's owners, to tell a rollout from a scale-down.
  - apiGroups: [apps]
    resources: [replicasets, deployments, statefulsets]
    verbs: [get]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses, ingressclasses]
    verbs: [get, list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gateways, httproutes, grpcroutes, tlsroutes, tcproutes, udproutes, listenersets, referencegrants, backendlbpolicies, backendtlspolicies, gatewayclasses]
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
    resources: [gateways/status, httproutes/status, grpcroutes/status, tlsroutes/status, tcproutes/status, udproutes/status, listenersets/status, backendlbpolicies/status, backendtlspolicies/status, gatewayclasses/status]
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
  name: "limpet.limpet-hold"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: hold
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "limpet.limpet-hold"}
subjects:
  - {kind: ServiceAccount, name: limpet-hold, namespace: "limpet"}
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
  name: limpet-hold
  namespace: "limpet"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: hold
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [limpet-hold]
    verbs: [list, watch, update]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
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
  name: limpet-hold
  namespace: "limpet"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: hold
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: limpet-hold}
subjects:
  - {kind: ServiceAccount, name: limpet-hold, namespace: "limpet"}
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
  name: limpet-hold-0
  namespace: "limpet"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: hold
spec:
  selector:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: hold
    statefulset.kubernetes.io/pod-name: limpet-hold-0
  ports:
    - {name: webhook, port: 443, targetPort: 9443}
---
apiVersion: v1
kind: Service
metadata:
  name: limpet-hold-1
  namespace: "limpet"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: hold
spec:
  selector:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: hold
    statefulset.kubernetes.io/pod-name: limpet-hold-1
  ports:
    - {name: webhook, port: 443, targetPort: 9443}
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
# It has no volumes. A StatefulSet gives each replica a name that a Service can select.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: limpet-hold
  namespace: "limpet"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: hold
spec:
  replicas: 2
  serviceName: limpet-hold
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: limpet
      app.kubernetes.io/instance: "limpet"
      app.kubernetes.io/component: hold
  template:
    metadata:
      labels:
        app.kubernetes.io/name: limpet
        app.kubernetes.io/instance: "limpet"
        app.kubernetes.io/component: hold
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9090"}
    spec:
      serviceAccountName: limpet-hold
      enableServiceLinks: false
      priorityClassName: "limpet.limpet"
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: limpet
                    app.kubernetes.io/instance: "limpet"
                    app.kubernetes.io/component: hold
      containers:
        - name: limpet
          image: "ko://limpet.dev/limpet/cmd/limpet"
          args:
            - hold
            - --configuration=limpet-hold
            - --secret=limpet/limpet-hold
            - --peers=limpet/limpet-admin
            - --webhook=:9443
            - --admin=:9090
          ports:
            - {name: webhook, containerPort: 9443}
            - {name: admin, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          # In a rollout or a drain this one is deleted as soon as the other is ready, which the API server may not know yet.
          lifecycle:
            preStop: {sleep: {seconds: 5}}
          resources:
            requests:
              cpu: 20m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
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
# Each replica is a webhook of its own. The API server asks both at once, and one refusal is
# enough. Behind one Service, a call that went to a dead replica would let a held pod go.
# The replicas fill in caBundle and path, and select only the namespaces in which a Service asks for a hold.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: limpet-hold # one in a cluster: a second would let go the pods whose sessions it cannot see
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: hold
webhooks:
  - name: hold-0.limpet.dev
    clientConfig:
      service: {namespace: "limpet", name: limpet-hold-0}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: 3
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [DELETE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE]}
    matchConditions:
      - name: not-system
        expression: request.namespace != 'kube-system'
      - name: planned
        expression: >-
          request.operation == 'CREATE' ? request.userInfo.username != "system:serviceaccount:limpet:limpet-hold" : request.userInfo.username in
          ['system:serviceaccount:kube-system:replicaset-controller', 'system:serviceaccount:kube-system:statefulset-controller']
  - name: hold-1.limpet.dev
    clientConfig:
      service: {namespace: "limpet", name: limpet-hold-1}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: 3
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [DELETE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE]}
    matchConditions:
      - name: not-system
        expression: request.namespace != 'kube-system'
      - name: planned
        expression: >-
          request.operation == 'CREATE' ? request.userInfo.username != "system:serviceaccount:limpet:limpet-hold" : request.userInfo.username in
          ['system:serviceaccount:kube-system:replicaset-controller', 'system:serviceaccount:kube-system:statefulset-controller']
---
# The right to patch a pod would otherwise be the right to change its image.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "limpet.limpet-hold"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: hold
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE, DELETE]}
  matchConditions:
    - name: limpet-hold
      expression: request.userInfo.username == "system:serviceaccount:limpet:limpet-hold"
  variables:
    - {name: old, expression: dyn(oldObject)}
    - {name: new, expression: "request.operation == 'UPDATE' ? dyn(object) : dyn(oldObject)"}
    - {name: oldAnnotations, expression: "variables.old.metadata.?annotations.orValue({})"}
    - {name: oldLabels, expression: "variables.old.metadata.?labels.orValue({})"}
    - {name: oldOwners, expression: "variables.old.metadata.?ownerReferences.orValue([])"}
    - {name: newAnnotations, expression: "variables.new.metadata.?annotations.orValue({})"}
    - {name: newLabels, expression: "variables.new.metadata.?labels.orValue({})"}
    - {name: newOwners, expression: "variables.new.metadata.?ownerReferences.orValue([])"}
    - name: marks
      expression: >-
        ['limpet.dev/drain', 'limpet.dev/held-since', 'limpet.dev/held-until', 'limpet.dev/held-for',
        'limpet.dev/deletion-cost', 'controller.kubernetes.io/pod-deletion-cost']
  validations:
    - message: limpet hold may delete only a pod that it holds
      expression: request.operation != 'DELETE' || 'limpet.dev/held-for' in variables.oldAnnotations
    - message: limpet hold may change only activeDeadlineSeconds in a pod's spec
      expression: >-
        [variables.old.spec, variables.new.spec].all(spec, spec.all(k, k == 'activeDeadlineSeconds' ||
        k in variables.old.spec && k in variables.new.spec && variables.old.spec[k] == variables.new.spec[k]))
    - message: limpet hold may change only its own annotations and the deletion cost
      expression: >-
        [variables.oldAnnotations, variables.newAnnotations].all(keys, keys.all(k,
        k in variables.marks || variables.oldAnnotations[?k] == variables.newAnnotations[?k]))
    - message: limpet hold may change only the label pod-template-hash
      expression: >-
        [variables.oldLabels, variables.newLabels].all(keys, keys.all(k,
        k == 'pod-template-hash' || variables.oldLabels[?k] == variables.newLabels[?k]))
    - message: limpet hold may move a pod only between a ReplicaSet and a Deployment
      expression: >-
        size(variables.oldOwners) == size(variables.newOwners) && (variables.oldOwners + variables.newOwners).all(o,
        o.kind in ['ReplicaSet', 'Deployment'] || o in variables.oldOwners && o in variables.newOwners)
    - message: limpet hold may not change finalizers
      expression: variables.old.metadata.?finalizers == variables.new.metadata.?finalizers
---
# The right to update a webhook would otherwise be the right to see and refuse every write in the cluster.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "limpet.limpet-hold-webhook"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: hold
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [admissionregistration.k8s.io], apiVersions: [v1], resources: [validatingwebhookconfigurations], operations: [UPDATE]}
  matchConditions:
    - name: limpet-hold
      expression: request.userInfo.username == "system:serviceaccount:limpet:limpet-hold"
  validations:
    - message: limpet hold may change only its webhooks' caBundle, path and selectors
      expression: >-
        object.webhooks.all(w, oldObject.webhooks.exists(o, o.name == w.name && o.rules == w.rules &&
        o.?matchConditions == w.?matchConditions && o.failurePolicy == w.failurePolicy && o.timeoutSeconds == w.timeoutSeconds &&
        o.clientConfig.?service.?namespace == w.clientConfig.?service.?namespace && o.clientConfig.?service.?name == w.clientConfig.?service.?name))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "limpet.limpet-hold"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: hold
spec:
  policyName: "limpet.limpet-hold"
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "limpet.limpet-hold-webhook"
  labels:
    app.kubernetes.io/name: limpet
    app.kubernetes.io/instance: "limpet"
    app.kubernetes.io/component: hold
spec:
  policyName: "limpet.limpet-hold-webhook"
  validationActions: [Deny]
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
