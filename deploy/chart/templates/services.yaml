apiVersion: v1
kind: Service
metadata: {{- include "limpet.metadata" (list . "gateway" "") | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  {{- if ne .Values.service.type "ClusterIP" }}
  externalTrafficPolicy: {{ .Values.service.externalTrafficPolicy }}
  {{- end }}
  {{- with .Values.service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  selector: {{- include "limpet.labels" (list . "gateway") | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http}
    - {name: https, port: 443, targetPort: https}
    {{- with include "limpet.extraPorts" . | trim }}
    {{- nindent 4 . }}
    {{- end }}
---
# For applications' preStop hooks, and for the replicas to find each other.
apiVersion: v1
kind: Service
metadata: {{- include "limpet.metadata" (list . "gateway" "-admin") | nindent 2 }}
spec:
  selector: {{- include "limpet.labels" (list . "gateway") | nindent 4 }}
  ports:
    - {name: admin, port: 9090, targetPort: admin}
{{- if .Values.dns.enabled }}
---
apiVersion: v1
kind: Service
metadata: {{- include "limpet.metadata" (list . "gateway" "-dns") | nindent 2 }}
spec:
  {{- with .Values.dns.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector: {{- include "limpet.labels" (list . "gateway") | nindent 4 }}
  ports:
    - {name: dns, port: 53, targetPort: dns, protocol: UDP}
    - {name: dns-tcp, port: 53, targetPort: dns-tcp}
{{- end }}
