{{- $wide := not .Values.singleNamespace }}
{{- $role := ternary "ClusterRole" "Role" $wide }}
{{- $name := include "limpet.name" . }}
{{- $metadata := include "limpet.metadata" (list . "gateway" "") -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- $metadata | nindent 2 }}
{{- if $wide }}
{{- $name = include "limpet.clusterName" . }}
{{- $metadata = printf "name: %q\nlabels:%s" $name (include "limpet.labels" (list . "gateway") | nindent 2) }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}
metadata: {{- $metadata | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [services, pods, secrets, configmaps{{ if $wide }}, namespaces{{ end }}]
    verbs: [get, list, watch]
  {{- if $wide }}
  # Pods on a cordoned node get no new sessions.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  {{- else }}
  # Its UID keeps this cluster's pins apart from another's in one Valkey.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [{{ quote .Release.Namespace }}]
    verbs: [get]
  {{- end }}
  # The journal reads a deleted pod's owners, to tell a rollout from a scale-down.
  - apiGroups: [apps]
    resources: [replicasets, deployments, statefulsets]
    verbs: [get]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses{{ if $wide }}, ingressclasses{{ end }}]
    verbs: [get, list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gateways, httproutes, grpcroutes, tlsroutes, tcproutes, udproutes, listenersets, referencegrants, backendlbpolicies, backendtlspolicies{{ if $wide }}, gatewayclasses{{ end }}]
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
    resources: [gateways/status, httproutes/status, grpcroutes/status, tlsroutes/status, tcproutes/status, udproutes/status, listenersets/status, backendlbpolicies/status, backendtlspolicies/status{{ if $wide }}, gatewayclasses/status{{ end }}]
    verbs: [update]
  - apiGroups: [gateway.networking.x-k8s.io]
    resources: [xbackendtrafficpolicies/status]
    verbs: [update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata: {{- $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $role }}, name: {{ quote $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "limpet.name" . }}, namespace: {{ quote .Release.Namespace }}}
