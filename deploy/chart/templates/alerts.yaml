{{- if (.Values.alerts).enabled -}}
{{- $rules := list }}
{{- $off := .Values.alerts.without | default list }}
{{- range (first (.Files.Get "alerts.yaml" | fromYaml).groups).rules }}
{{- if has .alert $off }}
{{- $off = without $off .alert }}
{{- else }}
{{- $rules = append $rules . }}
{{- end }}
{{- end }}
{{- with $off }}
{{- fail (printf "alerts.without: there is no alert %s; the chart's alerts.yaml has their names" (first .)) }}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "limpet.metadata" (list . "gateway" "") | nindent 2 }}
    {{- with .Values.alerts.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    - name: limpet
      rules: {{- toYaml $rules | nindent 8 }}
{{- end }}
