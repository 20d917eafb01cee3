# Required: what `ko build ./cmd/limpet` printed. docs/install.md says how.
image: ""
imagePullSecrets: []

# Serve only the release's namespace, and create nothing outside it.
singleNamespace: false

# The name of the IngressClass and of the GatewayClass. Each release in a cluster needs its own.
class: limpet
# Also serve the Ingresses that name no class.
defaultClass: false

replicas: 2

service:
  # ClusterIP behind an ingress that you already have; LoadBalancer to face clients.
  type: ClusterIP
  annotations: {}
  # For NodePort and LoadBalancer. Cluster would hide clients' addresses.
  externalTrafficPolicy: Local
  loadBalancerSourceRanges: []
  # Write the Service's outside address, if it has one, into the status of Ingresses and Gateways.
  publish: true

# Ranges of the proxies in front, whose X-Forwarded-For or PROXY header names the client.
trustedProxies: []
# Doors on which those proxies send a PROXY header: http, https, stream.
proxyProtocol: []
# Ranges from which clients connect with no proxy between, or all, public or none. If empty:
# public for a NodePort or LoadBalancer with the policy Local, and otherwise none.
directClients: []

# ingress-nginx's ConfigMap, as namespace/name. Its settings and guards then hold for every Ingress.
nginxConfigMap: ""

# Ports that limpet.dev/listen may open, such as [1000, 5004/udp, 30000-30010/udp]. Empty opens none.
streamPorts: []
# Ports besides 80 and 443 that Gateway listeners may open, such as [8000, 9000-9010].
gatewayPorts: []

# A line of JSON for each request, TCP connection and UDP flow.
accessLog: false
# An OpenTelemetry collector's OTLP/HTTP address, such as http://collector.monitoring:4318. It gets a span for each request.
traceEndpoint: ""

cookieSecret:
  # A Secret of your own. If empty, a Job makes one in the cluster, once.
  name: ""
  # Its keys. The first seals new cookies; the others only open old ones.
  keys: [secret]

pins:
  # Empty for the chart's Valkey; valkey://HOST:PORT for your own; memory, for one replica.
  store: ""
  # A Secret whose key "password" is the store's password. For its own Valkey the chart makes one.
  passwordSecret: ""

# One Valkey for the pins, so that replicas agree on keys through scale-ups.
valkey:
  # If not set, it runs unless pins.store names another store.
  enabled: null
  image: valkey/valkey:9.1
  # Past this it refuses new pins, and evicts none.
  maxMemory: 512mb
  # Without limits.memory, the request is at least 1.5 times maxMemory, and the limit twice that.
  resources:
    requests: {cpu: 50m}

# The DNS door, for headless Services.
dns:
  enabled: false
  # A fixed address, for the Corefile to forward to.
  clusterIP: ""
  clusterDomain: cluster.local
  # Where other names go, if pods use Limpet as their nameserver.
  upstreams: []
  # Where CoreDNS's pods are. They may name the client of a query, and nothing else.
  trustedProxies: []
  # Ranges of the pods that ask Limpet themselves, or all or none. If empty: all with upstreams, else none.
  directClients: []

# The node agent, for clients of a ClusterIP.
agent:
  enabled: false
  # Remove the agent's rules from every node, but keep its pods. Disabling it removes them too.
  cleanup: false
  # As kube-proxy has them.
  clusterCIDRs: []
  masqueradeAll: false
  # Probes and metrics, on the node's own address.
  adminPort: 9465
  nodeSelector: {}
  tolerations: [{operator: Exists}]
  resources:
    requests: {cpu: 10m, memory: 64Mi}

# The webhook behind limpet.dev/hold, which makes rollouts, scale-downs and node drains wait for sessions.
# It is called only about namespaces in which a Service asks for that.
hold:
  # If not set, it runs unless singleNamespace or another class is set. A cluster can have one.
  enabled: null
  # End every hold and take Limpet's marks off all pods, but keep the replicas. Helm does that
  # by itself when hold is disabled or uninstalled; with other tools, sync this first.
  cleanup: false
  resources:
    requests: {cpu: 20m, memory: 128Mi}

# These are the gateway's. With limits.memory, Limpet sheds load to stay below it.
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1Gi}
# How long a replica that is being deleted stays ready and takes new connections. It must outlast
# the time that your load balancer needs to notice; cloud balancers take 10 to 30 seconds.
shutdownDelaySeconds: 45
# How long the pod then keeps its WebSockets and other long connections. It exits as soon as it has
# none, and ends the rest gently in the last minute. If not set, it is 1800, or 45 where replicas
# share no pins: a new replica could then send a room to a second pod.
terminationGracePeriodSeconds: null
affinity: {}
podAnnotations: {}
podLabels: {}
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# These are Valkey's and hold's too, and the last two the Job's. Without a name, pods get
# the chart's own class, or with singleNamespace none.
priorityClassName: ""
nodeSelector: {}
tolerations: []

# A PodMonitor for the Prometheus Operator. The pods carry prometheus.io/ annotations either way.
podMonitor:
  enabled: false
  labels: {}
# A PrometheusRule for the Prometheus Operator, with the rules of the chart's alerts.yaml.
# They cover every Limpet that a Prometheus scrapes, so one release of several is enough.
alerts:
  enabled: false
  labels: {}
  # The names of alerts to leave out.
  without: []
