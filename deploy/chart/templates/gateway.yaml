{{- $name := include "limpet.name" . }}
{{- $labels := include "limpet.labels" (list . "gateway") }}
{{- $password := include "limpet.passwordSecret" . }}
{{- $delay := .Values.shutdownDelaySeconds | default 45 }}
{{- $shared := or (eq (include "limpet.valkey" .) "true") (contains "://" .Values.pins.store) }}
{{- $grace := .Values.terminationGracePeriodSeconds | default (ternary 1800 45 $shared) }}
{{- if and .Values.valkey.enabled (contains "://" .Values.pins.store) }}
{{- fail "valkey.enabled and pins.store each name a store: set only one" }}
{{- end }}
{{- if and .Values.proxyProtocol (not .Values.trustedProxies) }}
{{- fail "proxyProtocol is believed only from trustedProxies: list your load balancer's ranges there" }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "limpet.metadata" (list . "gateway" "") | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if ne .Values.service.type "ClusterIP" }}
  minReadySeconds: {{ $delay }} # a balancer is as slow to see a new pod
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (fromYaml $labels) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{- merge (dict) .Values.podAnnotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" "9090" "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes" "bodies") | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "limpet.scheduling" . | nindent 6 }}
      {{- with .Values.priorityClassName | default (include "limpet.priorityClass" .) }}
      priorityClassName: {{ quote . }}
      {{- end }}
      terminationGracePeriodSeconds: {{ add $delay $grace }}
      {{- if or .Values.streamPorts .Values.gatewayPorts }}
      securityContext:
        sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: "0"}]
      {{- end }}
      {{- with .Values.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
      containers:
        - name: limpet
          image: {{ include "limpet.image" . }}
          args:
            - serve
            - --http=:8080
            - --https=:8443
            - --admin=:9090
            - --peers={{ .Release.Namespace }}/{{ $name }}-admin
            - --grace-period={{ sub $grace 5 }}s
            - --ingress-class={{ .Values.class }}
            - --gateway-controller={{ include "limpet.controller" . }}
            - --access-log={{ ternary "json" "off" .Values.accessLog }}
            {{- with .Values.traceEndpoint }}
            - {{ printf "--trace-endpoint=%s" . | quote }}
            {{- end }}
            {{- range .Values.cookieSecret.keys }}
            - {{ printf "--cookie-secret-file=/run/limpet/cookie/%s" . | quote }}
            {{- end }}
            {{- if .Values.singleNamespace }}
            - --namespace={{ .Release.Namespace }}
            {{- else }}
            - --owners={{ .Release.Namespace }}/{{ $name }}-owners
            {{- end }}
            {{- if .Values.service.publish }}
            - --publish-service={{ .Release.Namespace }}/{{ $name }}
            {{- end }}
            {{- if include "limpet.valkey" . }}
            - --pins=valkey://{{ $name }}-valkey.{{ .Release.Namespace }}.svc:6379
            {{- else }}
            - {{ printf "--pins=%s" (.Values.pins.store | default "memory") | quote }}
            {{- end }}
            {{- if $password }}
            - --pins-password-file=/run/limpet/pins/password
            {{- end }}
            {{- range $flag, $values := dict "trusted-proxies" .Values.trustedProxies "proxy-protocol" .Values.proxyProtocol "gateway-ports" .Values.gatewayPorts }}
            {{- if $values }}
            - {{ printf "--%s=%s" $flag (join "," $values) | quote }}
            {{- end }}
            {{- end }}
            - {{ printf "--direct-clients=%s" (include "limpet.directClients" .) | quote }}
            {{- with .Values.nginxConfigMap }}
            - {{ printf "--nginx-configmap=%s" . | quote }}
            {{- end }}
            - --body-buffer-dir=/run/limpet/bodies
            - --stream-ports={{ regexReplaceAll "/(tcp|udp)" (join "," .Values.streamPorts) "" | default "none" }}
            {{- if .Values.dns.enabled }}
            - --dns=:5353
            - {{ printf "--cluster-domain=%s" .Values.dns.clusterDomain | quote }}
            {{- with .Values.dns.trustedProxies }}
            - {{ printf "--dns-trusted-proxies=%s" (join "," .) | quote }}
            {{- end }}
            - {{ printf "--dns-direct-clients=%s" (include "limpet.dnsDirectClients" .) | quote }}
            {{- range .Values.dns.upstreams }}
            - {{ printf "--dns-upstream=%s" . | quote }}
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with concat (include "limpet.memoryEnv" . | fromYamlArray) .Values.extraEnv }}
          env: {{ toJson . }}
          {{- end }}
          ports:
            - {name: http, containerPort: 8080}
            - {name: https, containerPort: 8443}
            - {name: admin, containerPort: 9090}
            {{- if .Values.dns.enabled }}
            - {name: dns, containerPort: 5353, protocol: UDP}
            - {name: dns-tcp, containerPort: 5353}
            {{- end }}
          {{- include "limpet.probes" . | nindent 10 }}
          # Not --shutdown-delay, which fails readiness: until a balancer stops sending to this
          # node, kube-proxy needs a pod here, and uses a terminating one only while it is ready.
          lifecycle:
            preStop: {sleep: {seconds: {{ $delay }}}}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- include "limpet.restricted" . | nindent 12 }}
          volumeMounts:
            - {name: bodies, mountPath: /run/limpet/bodies}
            - {name: cookie, mountPath: /run/limpet/cookie, readOnly: true}
            {{- if $password }}
            - {name: pins, mountPath: /run/limpet/pins, readOnly: true}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: bodies, emptyDir: {}}
        - name: cookie
          secret: {secretName: {{ .Values.cookieSecret.name | default (printf "%s-cookie" $name) | quote }}}
        {{- if $password }}
        - name: pins
          secret: {secretName: {{ quote $password }}}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "limpet.metadata" (list . "gateway" "") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $labels | nindent 6 }}
