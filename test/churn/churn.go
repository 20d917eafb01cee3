// Package churn puts the promise to the test: three Limpet processes serve
// sessions of every kind while pods, a replica, Valkey and the API server come
// and go, and a checker judges what the clients saw.
package churn

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
	"limpet.dev/limpet/test/valkey"
)

// Options size a run.
type Options struct {
	Seed     uint64
	Sessions int
	// Cycles is how often the whole scenario is played. With none, pods only scale up.
	Cycles int
	// Flags are added to those of every replica.
	Flags []string
}

type replica struct {
	*process.Process
	name, addr, admin string
	args              []string
	up                atomic.Bool
}

func (r *replica) start(t process.T) {
	r.Process = process.Start(t, process.Limpet(t), r.args...)
	r.admin = r.Listening("admin")
	r.up.Store(true)
}

func (r *replica) sight() sight {
	now := time.Now()
	return sight{since: now, start: now, replica: r.name}
}

func (r *replica) reports(line string) bool {
	response, err := http.Get("http://" + r.admin + "/metrics")
	if err != nil {
		return false
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return strings.Contains(string(text), "\n"+line+"\n")
}

type run struct {
	t         process.T
	cluster   *cluster.Cluster
	namespace string
	random    *rand.Rand
	store     *valkey.Server
	replicas  []*replica
	traffic   *traffic
	pods      []*cluster.Pod
	made      int
	killed    kills
}

// Run plays the scenario in a namespace of its own.
func Run(t process.T, c *cluster.Cluster, o Options) Verdict {
	r := &run{
		t: t, cluster: c, namespace: fmt.Sprint("churn-", cluster.FreePort()),
		random: rand.New(rand.NewPCG(o.Seed, 0)), store: valkey.Start(t), killed: kills{},
	}
	r.setUp(o.Flags)
	r.traffic = startTraffic(o.Seed, o.Sessions, r.replicas)
	t.Cleanup(r.traffic.end)
	r.traffic.round()

	// Sessions also begin during each of the first cycle's steps.
	step := func(name string, do func()) {
		t.Logf("%s %s", time.Now().Format("15:04:05.000"), name)
		r.traffic.admit(0.07)
		do()
		r.traffic.round()
	}
	for cycle := range max(o.Cycles, 1) {
		step("scale to 10", func() { r.add(10 - len(r.pods)) })
		if cycle == o.Cycles {
			break
		}
		step("restart a replica", r.restartReplica)
		step("scale to 4", func() { r.remove(r.drawPods(6)) })
		step("restart Valkey, empty", r.restartValkey)
		step("restart the API server", c.RestartAPIServer)
		step("roll the pods", func() {
			for _, old := range r.drawPods(len(r.pods)) {
				r.add(1)
				r.remove([]*cluster.Pod{old})
			}
		})
	}
	r.traffic.end()

	var v Verdict
	for _, s := range r.traffic.sessions {
		if len(s.sights) > 0 {
			v.check(s.String(), s.sights, r.killed)
		}
	}
	return v
}

func (r *run) setUp(flags []string) {
	r.cluster.AddNamespace(r.namespace)
	manifests := fmt.Sprintf(`
apiVersion: v1
kind: Service
metadata: {name: web, namespace: %s}
spec: {selector: {app: web}, ports: [{name: http, port: 80, targetPort: 8080}]}
`, r.namespace)
	for _, k := range kinds {
		manifests += fmt.Sprintf(`---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: %[1]s, namespace: %[2]s, annotations: {limpet.dev/affinity: %[3]q}}
spec:
  ingressClassName: limpet
  rules:
    - host: %[1]s.example.com
      http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {name: http}}}}]}
`, k.name, r.namespace, k.affinity)
	}
	r.cluster.Apply(manifests)

	secret := filepath.Join(r.t.TempDir(), "secret")
	process.Check(r.t, os.WriteFile(secret, []byte(strings.Repeat("churn test secret ", 4)), 0o600))
	for i := range 3 {
		addr := fmt.Sprint("127.0.0.1:", cluster.FreePort())
		next := &replica{name: fmt.Sprint("replica-", i), addr: addr, args: append([]string{
			"serve", "--kubeconfig", r.cluster.Kubeconfig, "-n", r.namespace, "--cookie-secret-file", secret,
			"--http", addr, "--https=off", "--admin=127.0.0.1:0", "--control=off", "--trusted-proxies=127.0.0.1",
			// A starved machine must not pass for an outage, which would end the promise.
			"--pins", "valkey://" + r.store.Addr + "?timeout=10s", "--grace-period=0s",
		}, flags...)}
		next.start(r.t)
		r.replicas = append(r.replicas, next)
	}
	r.add(3)
}

func (r *run) awaitAll(line string) {
	for _, replica := range r.replicas {
		process.Eventually(r.t, replica.name+" reports "+line, func() bool { return replica.reports(line) })
	}
}

func (r *run) awaitPods(state string, n int) {
	r.awaitAll(fmt.Sprintf(`limpet_pool_pods{pool="%s/web",state=%q} %d`, r.namespace, state, n))
}

func (r *run) add(n int) {
	for range n {
		r.pods = append(r.pods, r.cluster.AddPod(cluster.PodSpec{
			Name: fmt.Sprint("web-", r.made), Namespace: r.namespace, Labels: map[string]string{"app": "web"},
		}))
		r.made++
	}
	r.awaitPods("ready", len(r.pods))
}

func (r *run) drawPods(n int) []*cluster.Pod {
	drawn := slices.Clone(r.pods)
	r.random.Shuffle(len(drawn), func(i, j int) { drawn[i], drawn[j] = drawn[j], drawn[i] })
	return drawn[:n]
}

// remove does as a kubelet: the pods terminate, their processes end, and only
// then does the cluster hear that they have gone.
func (r *run) remove(pods []*cluster.Pod) {
	for _, pod := range pods {
		pod.Terminate()
	}
	r.awaitPods("draining", len(pods))
	if len(pods) > 1 {
		r.traffic.round() // every session must stay on its terminating pod
	}
	for _, pod := range pods {
		r.kill(pod.Name, pod.Crash)
		pod.Remove()
	}
	r.pods = slices.DeleteFunc(r.pods, func(p *cluster.Pod) bool { return slices.Contains(pods, p) })
	r.awaitPods("draining", 0)
}

func (r *run) kill(name string, do func()) {
	from := time.Now()
	do()
	r.killed[name] = append(r.killed[name], period{from, time.Now()})
}

func (r *run) restartReplica() {
	victim := r.replicas[r.random.IntN(len(r.replicas))]
	// A request that chose the replica just before it was marked down counts as in flight.
	r.kill(victim.name, func() {
		victim.up.Store(false)
		victim.Kill()
		r.traffic.round()
	})
	victim.start(r.t)
}

func (r *run) restartValkey() {
	r.traffic.noLearning.Store(true)
	r.traffic.round()
	r.store.Kill()
	r.awaitAll("limpet_pin_store_up 0")
	r.traffic.round()
	r.store.Revive()
	r.awaitAll("limpet_pin_store_up 1")
	r.traffic.noLearning.Store(false)
}
