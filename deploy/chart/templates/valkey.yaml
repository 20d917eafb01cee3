{{- if include "limpet.valkey" . }}
{{- /*
A kubelet short of memory evicts first the pods that use more than they asked for. So the request
covers maxMemory, and half as much again for fragmentation and clients' buffers. The limit leaves
room for the fork that rewrites the log. Whoever sets a limit has sized the pod, and is left alone.
*/}}
{{- $resources := deepCopy (.Values.valkey.resources | default dict) }}
{{- $asked := dig "requests" "memory" "0Mi" $resources | toString | include "limpet.mebibytes" }}
{{- if and $asked (not (dig "limits" "memory" "" $resources)) }}
{{- $request := max $asked 64 (div (mul (include "limpet.mebibytes" .Values.valkey.maxMemory) 3) 2) }}
{{- $resources = mergeOverwrite $resources (dict "requests" (dict "memory" (printf "%dMi" $request)) "limits" (dict "memory" (printf "%dMi" (mul $request 2)))) }}
{{- end }}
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
      # The replicas write the pins back, so this volume need not keep a node from being removed.
      annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: data}
    spec:
      automountServiceAccountToken: false
      {{- include "limpet.scheduling" . | nindent 6 }}
      {{- with .Values.priorityClassName | default (include "limpet.priorityClass" .) }}
      priorityClassName: {{ quote . }}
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
            - --maxmemory-policy noeviction
          env:
            - name: PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ include "limpet.passwordSecret" . | quote }}, key: password}
          ports:
            - {name: valkey, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: valkey}
            periodSeconds: 2
          resources: {{- toYaml $resources | nindent 12 }}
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
