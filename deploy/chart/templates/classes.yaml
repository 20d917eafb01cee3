{{- if and .Values.singleNamespace .Values.defaultClass }}
{{- fail "defaultClass is cluster-wide, so it cannot go with singleNamespace" }}
{{- end }}
{{- if not .Values.singleNamespace -}}
{{- /* Not one of the system- classes: GKE admits those only in a namespace with a quota for them. */ -}}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "limpet.priorityClass" . | quote }}
  labels: {{- include "limpet.labels" (list . "gateway") | nindent 4 }}
value: 1000000
description: Limpet's pods carry other pods' traffic, so they are scheduled before those and evicted after them.
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: {{ quote .Values.class }}
  labels: {{- include "limpet.labels" (list . "gateway") | nindent 4 }}
  {{- if .Values.defaultClass }}
  annotations: {ingressclass.kubernetes.io/is-default-class: "true"}
  {{- end }}
spec:
  controller: limpet.dev/ingress
{{- if .Capabilities.APIVersions.Has "gateway.networking.k8s.io/v1/GatewayClass" }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  name: {{ quote .Values.class }}
  labels: {{- include "limpet.labels" (list . "gateway") | nindent 4 }}
spec:
  controllerName: {{ include "limpet.controller" . }}
{{- end }}
{{- end }}
