{{- /*
A Job makes the secrets in the cluster, so that every rendering is the same. It is a hook, which
Argo CD honours too: it must run before either tool prunes, and before pods that need a new key.
*/}}
{{- $name := include "limpet.name" . }}
{{- $secrets := dict }}
{{- if not .Values.cookieSecret.name }}
{{- $_ := set $secrets (printf "%s-cookie" $name) .Values.cookieSecret.keys }}
{{- end }}
{{- if and (include "limpet.valkey" .) (not .Values.pins.passwordSecret) }}
{{- $_ := set $secrets (printf "%s-valkey" $name) (list "password") }}
{{- end }}

{{- define "limpet.hookMetadata" -}}
{{ include "limpet.metadata" (list . "secrets" "-secrets") }}
annotations:
  helm.sh/hook: pre-install,pre-upgrade,pre-rollback
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{- if $secrets }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "limpet.hookMetadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "limpet.hookMetadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: {{ keys $secrets | sortAlpha | toJson }}
    verbs: [get, update]
  # RBAC cannot limit this by name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "limpet.hookMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-secrets}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-secrets, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "limpet.hookMetadata" . | nindent 2 }}
spec:
  ttlSecondsAfterFinished: 60 # a Job cannot be changed, so it must be gone by the next kubectl apply
  template:
    metadata:
      # A mesh's sidecar would keep the Job from ending.
      labels: {{- include "limpet.labels" (list . "secrets") | nindent 8 }}
        sidecar.istio.io/inject: "false"
      annotations: {linkerd.io/inject: disabled}
    spec:
      serviceAccountName: {{ $name }}-secrets
      restartPolicy: OnFailure
      {{- include "limpet.scheduling" . | nindent 6 }}
      containers:
        - name: limpet
          image: {{ include "limpet.image" . }}
          args:
            - make-secrets
            - --namespace={{ .Release.Namespace }}
            - --labels=app.kubernetes.io/name=limpet,app.kubernetes.io/instance={{ .Release.Name }}
            {{- range $secret, $keys := $secrets }}
            - {{ printf "%s=%s" $secret (join "," $keys) | quote }}
            {{- end }}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 128Mi}
          securityContext: {{- include "limpet.restricted" . | nindent 12 }}
{{- end }}
