//go:build lab && linux

package apps

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"limpet.dev/limpet/test/chart"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
	"limpet.dev/limpet/test/valkey"
)

func TestMain(m *testing.M) { cluster.Main(m) }

const mqttPort = "1883"

// A lab is three replicas in front of pods that each serve every application.
type lab struct {
	t        *testing.T
	cluster  *cluster.Cluster
	replicas []*chart.Replica
	clients  *Clients
	pods     map[string]pod
	services []string
	started  int
}

type pod struct {
	*cluster.Pod
	server *process.Process
}

func newLab(t *testing.T) *lab {
	t.Setenv("VALKEY", valkey.Start(t).Addr) // Colyseus's own
	l := &lab{t: t, cluster: cluster.Start(t), clients: StartClients(t), pods: map[string]pod{}}
	install := chart.New(t, l.cluster, "limpet", "streamPorts={"+mqttPort+"}")
	for range 3 {
		l.replicas = append(l.replicas, install.StartReplica())
	}
	return l
}

// expose gives an application a Service with these annotations, and returns the address for its clients.
func (l *lab) expose(name string, app App, annotations ...string) (addr string) {
	l.services = append(l.services, name)
	l.cluster.Apply(fmt.Sprintf(`
apiVersion: v1
kind: Service
metadata:
  name: %s
  annotations:
    %s
spec:
  selector: {app: server}
  ports: [{port: %s, targetPort: %d}]
`, name, strings.Join(annotations, "\n    "), mqttPort, app.Port()))
	host := name + ".example.com"
	var doors []string
	for _, r := range l.replicas {
		doors = append(doors, r.HTTP)
		if app == MQTT {
			doors[len(doors)-1] = net.JoinHostPort(r.Pod.IPs[0].String(), mqttPort)
		}
	}
	if app == MQTT {
		return Balance(l.t, "", doors...)
	}
	l.route(name, name, "/", "")
	if app == Colyseus {
		l.route(name+"-matchmaking", name, "/matchmake", "limpet.dev/affinity: none")
	}
	return Balance(l.t, host, doors...)
}

func (l *lab) route(name, service, path, annotation string) {
	l.cluster.Apply(fmt.Sprintf(`
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: %s, annotations: {%s}}
spec:
  ingressClassName: limpet
  rules:
    - host: %[3]s.example.com
      http: {paths: [{path: %s, pathType: Prefix, backend: {service: {name: %[3]s, port: {number: %[5]s}}}}]}
`, name, annotation, service, path, mqttPort))
}

// addPods returns once every replica knows them.
func (l *lab) addPods(n int) {
	for range n {
		name := fmt.Sprint("server-", l.started)
		l.started++
		ip, _ := cluster.NextPodIPs()
		server := Serve(l.t, name, ip, all...)
		l.pods[name] = pod{l.cluster.AddPod(cluster.PodSpec{
			Name: name, Labels: map[string]string{"app": "server"}, IPs: []netip.Addr{ip}, NoEcho: true,
		}), server}
	}
	for _, r := range l.replicas {
		for _, service := range l.services {
			line := fmt.Sprintf(`limpet_pool_pods{pool="default/%s",state="ready"} %d`, service, len(l.pods))
			process.Eventually(l.t, r.Name+" reports "+line, func() bool { return r.Reports(line) })
		}
	}
}

func (l *lab) kill(name string) {
	l.pods[name].server.Kill()
	l.pods[name].Remove()
	delete(l.pods, name)
}

// awaitSessions waits until the gauge for autoscaling adds up to want at every replica.
func (l *lab) awaitSessions(t *testing.T, service string, want int) {
	t.Helper()
	series := regexp.MustCompile(`(?m)^limpet_pod_sessions\{.*pool="default/` + service + `".*\} (\d+)$`)
	for _, r := range l.replicas {
		process.Eventually(t, fmt.Sprint(r.Name, " counts ", want, " sessions of ", service), func() bool {
			sum, found := 0, series.FindAllStringSubmatch(r.Metrics(), -1)
			for _, m := range found {
				n, _ := strconv.Atoi(m[1]) // the pattern admits only digits
				sum += n
			}
			return len(found) > 0 && sum == want
		})
	}
}
