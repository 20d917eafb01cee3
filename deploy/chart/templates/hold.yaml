{{- define "limpet.holdArgs" -}}
- hold
- --configuration=limpet-hold
- --secret={{ .Release.Namespace }}/{{ include "limpet.name" . }}-hold
- --peers={{ .Release.Namespace }}/{{ include "limpet.name" . }}-admin
{{- end }}

{{- $hold := .Values.hold | default dict }}
{{- $enabled := include "limpet.hold" . }}
{{- $name := printf "%s-hold" (include "limpet.name" .) }}
{{- /* A StatefulSet's name and its revision must fit into a label. */}}
{{- $set := printf "%s-hold" (include "limpet.name" . | trunc 47 | trimSuffix "-") }}
{{- $wide := printf "%s.%s" .Release.Namespace $name }}
{{- $user := printf "system:serviceaccount:%s:%s" .Release.Namespace $name }}
{{- $labels := include "limpet.labels" (list . "hold") }}
{{- $metadata := include "limpet.metadata" (list . "hold" "-hold") }}
{{- $wideMetadata := printf "name: %q\nlabels:%s" $wide ($labels | nindent 2) }}

{{- if $enabled }}
{{- if .Values.singleNamespace }}
{{- fail "a webhook is cluster-wide, so hold.enabled cannot go with singleNamespace" }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- $metadata | nindent 2 }}
---
# The replicas keep their certificate here.
apiVersion: v1
kind: Secret
metadata: {{- $metadata | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- $metadata | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}]
    verbs: [list, watch, update]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- $wideMetadata | nindent 2 }}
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
kind: ClusterRoleBinding
metadata: {{- $wideMetadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $wide }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
# The right to patch a pod would otherwise be the right to change its image.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- $wideMetadata | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE, DELETE]}
  matchConditions:
    - name: limpet-hold
      expression: request.userInfo.username == {{ quote $user }}
  variables:
    - {name: old, expression: dyn(oldObject)}
    - {name: new, expression: "request.operation == 'UPDATE' ? dyn(object) : dyn(oldObject)"}
    {{- range $age := list "old" "new" }}
    - {name: {{ $age }}Annotations, expression: "variables.{{ $age }}.metadata.?annotations.orValue({})"}
    - {name: {{ $age }}Labels, expression: "variables.{{ $age }}.metadata.?labels.orValue({})"}
    - {name: {{ $age }}Owners, expression: "variables.{{ $age }}.metadata.?ownerReferences.orValue([])"}
    {{- end }}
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
  name: "{{ $wide }}-webhook"
  labels: {{- $labels | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [admissionregistration.k8s.io], apiVersions: [v1], resources: [validatingwebhookconfigurations], operations: [UPDATE]}
  matchConditions:
    - name: limpet-hold
      expression: request.userInfo.username == {{ quote $user }}
  validations:
    - message: limpet hold may change only its webhooks' caBundle, path and selectors
      expression: >-
        object.webhooks.all(w, oldObject.webhooks.exists(o, o.name == w.name && o.rules == w.rules &&
        o.?matchConditions == w.?matchConditions && o.failurePolicy == w.failurePolicy && o.timeoutSeconds == w.timeoutSeconds &&
        o.clientConfig.?service.?namespace == w.clientConfig.?service.?namespace && o.clientConfig.?service.?name == w.clientConfig.?service.?name))
{{- range $policy := list $wide (printf "%s-webhook" $wide) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ quote $policy }}
  labels: {{- $labels | nindent 4 }}
spec:
  policyName: {{ quote $policy }}
  validationActions: [Deny]
{{- end }}
---
# It has no volumes. A StatefulSet gives each replica a name that a Service can select.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $set }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: 2
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9090"}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "limpet.scheduling" . | nindent 6 }}
      priorityClassName: {{ .Values.priorityClassName | default (include "limpet.priorityClass" .) | quote }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- $labels | nindent 20 }}
      containers:
        - name: limpet
          image: {{ include "limpet.image" . }}
          args:
            {{- include "limpet.holdArgs" . | nindent 12 }}
            - --webhook=:9443
            - --admin=:9090
          ports:
            - {name: webhook, containerPort: 9443}
            - {name: admin, containerPort: 9090}
          {{- include "limpet.probes" . | nindent 10 }}
          # In a rollout or a drain this one is deleted as soon as the other is ready, which the API server may not know yet.
          lifecycle:
            preStop: {sleep: {seconds: 5}}
          resources: {{- $hold.resources | default dict | toYaml | nindent 12 }}
          securityContext: {{- include "limpet.restricted" . | nindent 12 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- $metadata | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $labels | nindent 6 }}
{{- range $replica := until 2 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "limpet.metadata" (list $ "hold" (printf "-hold-%d" $replica)) | nindent 2 }}
spec:
  selector: {{- $labels | nindent 4 }}
    statefulset.kubernetes.io/pod-name: {{ $set }}-{{ $replica }}
  ports:
    - {name: webhook, port: 443, targetPort: 9443}
{{- end }}
{{- if not $hold.cleanup }}
---
# Each replica is a webhook of its own. The API server asks both at once, and one refusal is
# enough. Behind one Service, a call that went to a dead replica would let a held pod go.
# The replicas fill in caBundle and path, and select only the namespaces in which a Service asks for a hold.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: limpet-hold # one in a cluster: a second would let go the pods whose sessions it cannot see
  labels: {{- $labels | nindent 4 }}
webhooks:
  {{- range $replica := until 2 }}
  - name: hold-{{ $replica }}.limpet.dev
    clientConfig:
      service: {namespace: {{ quote $.Release.Namespace }}, name: {{ $name }}-{{ $replica }}}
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
          request.operation == 'CREATE' ? request.userInfo.username != {{ quote $user }} : request.userInfo.username in
          ['system:serviceaccount:kube-system:replicaset-controller', 'system:serviceaccount:kube-system:statefulset-controller']
  {{- end }}
{{- end }}
{{- end }}

{{- /*
The replicas lose their rights as they are removed, so a hook ends the holds first: before an
uninstall, and before the upgrade that turns hold off. lookup finds nothing under helm template,
whose output may go to kubectl apply, which would run the Job at once.
*/}}
{{- if or (and $enabled (lookup "v1" "Namespace" "" "kube-system")) (and .Release.IsUpgrade (lookup "v1" "ServiceAccount" .Release.Namespace $name)) }}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "limpet.metadata" (list . "hold-cleanup" "-hold-cleanup") | nindent 2 }}
  annotations:
    helm.sh/hook: {{ ternary "pre-delete" "pre-upgrade" (eq $enabled "true") }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  activeDeadlineSeconds: 180
  template:
    metadata:
      labels: {{- include "limpet.labels" (list . "hold-cleanup") | nindent 8 }}
        sidecar.istio.io/inject: "false"
      annotations: {linkerd.io/inject: disabled}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: OnFailure
      {{- include "limpet.scheduling" . | nindent 6 }}
      containers:
        - name: limpet
          image: {{ include "limpet.image" . }}
          args:
            {{- include "limpet.holdArgs" . | nindent 12 }}
            - --cleanup
          resources: {{- $hold.resources | default dict | toYaml | nindent 12 }}
          securityContext: {{- include "limpet.restricted" . | nindent 12 }}
{{- end }}
