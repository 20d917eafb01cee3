# Prometheus alerting rules. With alerts.enabled, the chart installs them as a PrometheusRule.
groups:
  - name: limpet
    rules:
      - alert: LimpetNoReadyPod
        expr: max by (pool) (limpet_pool_pods{state="ready"}) == 0 and on (pool) sum by (pool) (limpet_pool_pods) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pool }} has pods, but none is ready."
          description: Look at the pods' readiness probes, and for the annotation limpet.dev/drain.
      - alert: LimpetServerErrors
        expr: |
          sum by (pool) (rate(limpet_http_requests_total{code=~"5.."}[5m]))
            / sum by (pool) (rate(limpet_http_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.pool }} fail."
          description: limpet_http_errors_total counts those that Limpet answered itself, with the cause. The rest are the pods'.
      - alert: LimpetSessionsMoving
        expr: sum by (pool, cause) (rate(limpet_moves_total{cause=~"unreachable|not-ready|conflict"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Sessions of {{ $labels.pool }} keep moving: {{ $labels.cause }}."
          description: Pods are flapping or cannot be reached, or replicas could reach neither the pin store nor each other. limpet moves lists them, with their causes.
      - alert: LimpetPinTableFull
        expr: sum by (pool) (rate(limpet_unpinned_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "New sessions of {{ $labels.pool }} get no pin, so a scale-up would move some."
          description: Shorten limpet.dev/affinity-timeout, or raise --max-pins and the memory limit.
      - alert: LimpetPinStoreDown
        expr: limpet_pin_store_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its pin store."
          description: It is away, slow or full. Sessions stay, but new pods get no new keys until it is back.
      - alert: LimpetNearConnectionLimit
        expr: limpet_http_connections / limpet_http_connections_limit > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds {{ $value | humanizePercentage }} of the connections that it can."
          description: Add replicas, or raise the memory limit.
      - alert: LimpetConfigurationErrors
        expr: max by (job) (limpet_findings{severity="error"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Limpet cannot serve {{ $value }} things as they are written."
          description: limpet doctor names each object, with the fix.
      - alert: LimpetClientAddressUnknown
        expr: sum by (job, door, reason) (rate(limpet_client_address_doubts_total{reason!="header-ignored"}[5m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.door }} door needs clients' addresses, and gets those of proxies: {{ $labels.reason }}."
          description: The log names the address, the route and the setting to change.
      - alert: LimpetPanics
        expr: increase(limpet_panics_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} met a bug, in {{ $labels.place }}."
          description: It cost one connection or object. The log has the stack; please report it.
      - alert: LimpetAgentRulesRefused
        expr: limpet_agent_refused_services > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The kernel of {{ $labels.instance }} refused the rules of {{ $value }} Services."
          description: kube-proxy serves them, without affinity across ports. The agent's log has the kernel's reason.
