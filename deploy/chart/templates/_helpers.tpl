{{- define "limpet.name" -}}
{{- ternary .Release.Name (printf "%s-limpet" .Release.Name) (contains "limpet" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{/* Takes the root and a component. */}}
{{- define "limpet.labels" -}}
app.kubernetes.io/name: limpet
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{/* Takes the root, a component and the name's suffix. */}}
{{- define "limpet.metadata" -}}
name: {{ include "limpet.name" (first .) }}{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "limpet.labels" (initial .) | nindent 2 }}
{{- end -}}

{{/* The name of a cluster-wide object, which releases in two namespaces must not share. */}}
{{- define "limpet.clusterName" -}}
{{ .Release.Namespace }}:{{ include "limpet.name" . }}
{{- end -}}

{{- define "limpet.image" -}}
{{- required "image is required: build one with `ko build ./cmd/limpet`, and give --set image=WHAT_IT_PRINTED" .Values.image | quote -}}
{{- end -}}

{{- define "limpet.controller" -}}
limpet.dev/gateway{{ if ne .Values.class "limpet" }}-{{ .Values.class }}{{ end }}
{{- end -}}

{{/* Not empty if the chart runs Valkey. */}}
{{- define "limpet.valkey" -}}
{{- if ternary .Values.valkey.enabled (not .Values.pins.store) (kindIs "bool" .Values.valkey.enabled) }}true{{ end -}}
{{- end -}}

{{/* Not empty if the chart runs limpet hold. Another class may be a second Limpet's, and a cluster can have only one. */}}
{{- define "limpet.hold" -}}
{{- $enabled := (.Values.hold | default dict).enabled }}
{{- if kindIs "bool" $enabled }}{{ if $enabled }}true{{ end }}
{{- else if and (not .Values.singleNamespace) (eq .Values.class "limpet") }}true
{{- end -}}
{{- end -}}

{{- define "limpet.passwordSecret" -}}
{{- if .Values.pins.passwordSecret }}{{ .Values.pins.passwordSecret }}
{{- else if include "limpet.valkey" . }}{{ include "limpet.name" . }}-valkey
{{- end -}}
{{- end -}}

{{/* The chart's own PriorityClass. It is cluster-wide, so singleNamespace has none. */}}
{{- define "limpet.priorityClass" -}}
{{- if not .Values.singleNamespace }}{{ .Release.Namespace }}.{{ include "limpet.name" . }}{{ end -}}
{{- end -}}

{{/* The fields that every pod but the agent's shares. */}}
{{- define "limpet.scheduling" -}}
enableServiceLinks: false
{{- range $field, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end -}}

{{/* A quantity in Mi or Gi, or Valkey's mb or gb, as a number of MiB. Empty for other units. */}}
{{- define "limpet.mebibytes" -}}
{{- if regexMatch "^[0-9]+([MG]i|[mg]b)$" . }}{{ mul (regexFind "[0-9]+" . | atoi) (ternary 1024 1 (contains "g" (lower .))) }}{{ end -}}
{{- end -}}

{{- define "limpet.restricted" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
runAsNonRoot: true
runAsUser: 65532
runAsGroup: 65532
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end -}}

{{- define "limpet.probes" -}}
readinessProbe:
  httpGet: {path: /readyz, port: admin}
  periodSeconds: 2
  timeoutSeconds: 2
livenessProbe:
  httpGet: {path: /healthz, port: admin}
  timeoutSeconds: 5
  failureThreshold: 6
{{- end -}}

{{/* What Limpet would take from its cgroup, for sandboxes that hide that. Other units are left to it. */}}
{{- define "limpet.memoryEnv" -}}
{{- with dig "limits" "memory" "" (.Values.resources | default dict) | toString | include "limpet.mebibytes" }}
- {name: GOMEMLIMIT, value: {{ div (mul . 9) 10 }}MiB}
{{- end }}
{{- end -}}

{{/* A Service has no port ranges, so each port is listed. */}}
{{- define "limpet.extraPorts" -}}
{{- range $entry := concat .Values.streamPorts .Values.gatewayPorts }}
{{- $protocol := ternary "udp" "tcp" (hasSuffix "/udp" (toString $entry)) }}
{{- $ends := splitList "-" (first (splitList "/" (toString $entry))) }}
{{- $ports := untilStep (atoi (first $ends)) (int (add1 (atoi (last $ends)))) 1 }}
{{- if or (not $ports) (gt (len $ports) 2048) }}
{{- fail (printf "the port range %v must rise, and hold at most 2048 ports" $entry) }}
{{- end }}
{{- range $port := $ports }}
{{- if or (and (eq $protocol "tcp") (has $port (list 80 443 8080 8443 9090 9091))) (eq $port 5353) }}
{{- fail (printf "port %d in streamPorts or gatewayPorts is one of Limpet's own: choose another" $port) }}
{{- end }}
- {name: {{ $protocol }}-{{ $port }}, port: {{ $port }}, protocol: {{ upper $protocol }}}
{{- end }}
{{- end }}
{{- end -}}
