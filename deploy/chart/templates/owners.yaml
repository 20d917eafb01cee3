{{- if not .Values.singleNamespace }}
{{- $name := include "limpet.name" . -}}
# Limpet records here which namespace serves each host and port.
apiVersion: v1
kind: ConfigMap
metadata: {{- include "limpet.metadata" (list . "gateway" "-owners") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "limpet.metadata" (list . "gateway" "-owners") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $name }}-owners]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "limpet.metadata" (list . "gateway" "-owners") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-owners}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
