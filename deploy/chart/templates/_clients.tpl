{{/* Unless the Service keeps clients' addresses, every peer is a proxy or a node. */}}
{{- define "limpet.directClients" -}}
{{- $keeps := and (ne .Values.service.type "ClusterIP") (eq .Values.service.externalTrafficPolicy "Local") }}
{{- .Values.directClients | default (list (ternary "public" "none" $keeps)) | join "," }}
{{- end }}

{{/* Without upstreams the door cannot be a pod's nameserver, so its peers are resolvers. */}}
{{- define "limpet.dnsDirectClients" -}}
{{- .Values.dns.directClients | default (list (ternary "none" "all" (empty .Values.dns.upstreams))) | join "," }}
{{- end }}
