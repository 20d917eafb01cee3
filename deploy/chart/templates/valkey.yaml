{{- if .Values.valkey.enabled }}
{{- $labels := include "limpet.labels" (list . "valkey") -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "limpet.metadata" (list . "valkey" "-valkey") | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate} # two at once would each hold half the pins
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      containers:
        - name: valkey
          image: {{ quote .Values.valkey.image }}
          command: [valkey-server]
          args:
            - --requirepass
            - $(PASSWORD)
            - --dir /run/valkey
            - --appendonly yes
            - --maxmemory {{ .Values.valkey.maxMemory }}
            - --maxmemory-policy volatile-ttl
          env:
            - name: PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ include "limpet.passwordSecret" . | quote }}, key: password}
          ports:
            - {name: valkey, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: valkey}
            periodSeconds: 2
          resources: {{- toYaml .Values.valkey.resources | nindent 12 }}
          securityContext: {{- include "limpet.restricted" . | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /run/valkey}
      volumes:
        - {name: data, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {{- include "limpet.metadata" (list . "valkey" "-valkey") | nindent 2 }}
spec:
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: valkey, port: 6379, targetPort: valkey}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "limpet.metadata" (list . "valkey" "-valkey") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- $labels | nindent 6 }}
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "limpet.labels" (list . "gateway") | nindent 14 }}
{{- end }}
