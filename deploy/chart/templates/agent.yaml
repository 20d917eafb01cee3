{{- if .Values.agent.enabled }}
{{- if .Values.singleNamespace }}
{{- fail "the agent programs whole nodes, so agent.enabled cannot go with singleNamespace" }}
{{- end }}
{{- $account := printf "%s-agent" (include "limpet.name" .) }}
{{- $role := printf "%s-agent" (include "limpet.clusterName" .) }}
{{- $labels := include "limpet.labels" (list . "agent") -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "limpet.metadata" (list . "agent" "-agent") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $role }}
  labels: {{- $labels | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [services, pods, nodes]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # As it stops, it asks whether another agent will follow. If none will, it removes its rules.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [{{ quote .Release.Namespace }}]
    verbs: [get]
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [{{ $account }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $role }}
  labels: {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "limpet.metadata" (list . "agent" "-agent") | nindent 2 }}
spec:
  updateStrategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 10%}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: {{ quote .Values.agent.adminPort }}}
    spec:
      serviceAccountName: {{ $account }}
      hostNetwork: true
      enableServiceLinks: false
      priorityClassName: {{ include "limpet.priorityClass" . | quote }}
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.agent.nodeSelector | toJson }}
      tolerations: {{ toJson .Values.agent.tolerations }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      containers:
        - name: limpet
          image: {{ include "limpet.image" . }}
          args:
            - agent
            - --admin=[$(HOST_IP)]:{{ .Values.agent.adminPort }}
            {{- if .Values.agent.cleanup }}
            - --cleanup
            - --stay
            {{- else }}
            - --daemonset={{ .Release.Namespace }}/{{ $account }}
            - --node-name=$(NODE_NAME)
            - --nodeport-addresses=$(HOST_IPS)
            {{- with .Values.agent.clusterCIDRs }}
            - {{ printf "--cluster-cidr=%s" (join "," .) | quote }}
            {{- end }}
            {{- if .Values.agent.masqueradeAll }}
            - --masquerade-all
            {{- end }}
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: HOST_IPS, valueFrom: {fieldRef: {fieldPath: status.hostIPs}}}
          ports:
            - {name: admin, containerPort: {{ .Values.agent.adminPort }}}
          {{- include "limpet.probes" . | nindent 10 }}
          resources: {{- toYaml .Values.agent.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            runAsUser: 0 # Kubernetes gives added capabilities only to root
            runAsGroup: 0
            capabilities: {drop: [ALL], add: [NET_ADMIN]}
            seccompProfile: {type: RuntimeDefault}
{{- end }}
