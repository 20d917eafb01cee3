{{/* Takes the root, a component, the name's suffix and the keys. An upgrade keeps each value. */}}
{{- define "limpet.randomSecret" }}
{{- $root := first . }}
{{- $old := (lookup "v1" "Secret" $root.Release.Namespace (print (include "limpet.name" $root) (index . 2))).data | default dict }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "limpet.metadata" (initial .) | nindent 2 }}
data:
  {{- range last . }}
  {{ quote . }}: {{ get $old . | default (randAlphaNum 43 | b64enc) }}
  {{- end }}
{{- end }}

{{- if not .Values.cookieSecret.name }}
{{- include "limpet.randomSecret" (list . "gateway" "-cookie" .Values.cookieSecret.keys) }}
{{- end }}
{{- if and .Values.valkey.enabled (not .Values.pins.passwordSecret) }}
{{- include "limpet.randomSecret" (list . "valkey" "-valkey" (list "password")) }}
{{- end }}
