// Package churn puts the promise to the test: Limpet, as its chart installs it,
// serves sessions of every kind while pods, replicas, Valkey and the API server
// come and go, and a checker judges what the clients saw.
package churn

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"limpet.dev/limpet/test/chart"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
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

type run struct {
	*chart.Install
	t         process.T
	cluster   *cluster.Cluster
	namespace string
	random    *rand.Rand
	replicas  []*chart.Replica
	traffic   *traffic
	pods      []*cluster.Pod
	made      int

	killedPods, killedReplicas kills
}

// Run plays the scenario in a namespace of its own.
func Run(t process.T, c *cluster.Cluster, o Options) Verdict {
	r := &run{
		t: t, cluster: c, namespace: fmt.Sprint("churn-", cluster.FreePort()),
		random: rand.New(rand.NewPCG(o.Seed, 0)), killedPods: kills{}, killedReplicas: kills{},
	}
	r.Install = chart.New(t, c, r.namespace)
	r.Flags = o.Flags
	r.setUp()
	r.traffic = startTraffic(o.Seed, o.Sessions, r.namespace, r.replicas)
	t.Cleanup(r.traffic.end)
	r.traffic.round()

	// Sessions also begin during each of the first cycle's steps.
	step := func(name string, do func()) {
		t.Logf("%s %s", time.Now().Format("15:04:05.000"), name)
		r.traffic.admit(0.05)
		do()
		r.traffic.round()
	}
	for cycle := range max(o.Cycles, 1) {
		step("scale to 10", func() { r.add(10 - len(r.pods)) })
		if cycle == o.Cycles {
			break
		}
		step("fail readiness probes", r.blip)
		step("replace a replica", func() { r.killReplica(); r.addReplica() })
		step("scale to 3", func() { r.remove(r.drawPods(7)) })
		step("lose Valkey; scale to 6 and start a replica meanwhile", r.loseValkey)
		step("flush Valkey; scale to 7 and replace a replica", func() {
			r.add(1)
			r.killReplica()
			r.Store.Flush()
			r.addReplica()
		})
		step("fail Valkey over", r.failOver)
		step("scale to 4, and to two replicas", func() { r.remove(r.drawPods(3)); r.killReplica() })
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
			v.check(s.String(), s.sights, r.killedPods, r.killedReplicas)
		}
	}
	return v
}

func (r *run) setUp() {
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
    - host: %[1]s.%[2]s.test
      http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {name: http}}}}]}
`, k.name, r.namespace, k.affinity)
	}
	r.cluster.Apply(manifests)

	for range *r.Gateway.Spec.Replicas {
		r.replicas = append(r.replicas, r.StartReplica())
	}
	r.add(3)
}

func (r *run) awaitAll(line string) {
	for _, replica := range r.replicas {
		process.Eventually(r.t, replica.Name+" reports "+line, func() bool { return replica.Reports(line) })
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
		r.killedPods.record(pod.Name, pod.Crash)
		pod.Remove()
	}
	r.pods = slices.DeleteFunc(r.pods, func(p *cluster.Pod) bool { return slices.Contains(pods, p) })
	r.awaitPods("draining", 0)
}

// blip fails one pod's probe for a second, and then every pod's. One of those comes back first.
func (r *run) blip() {
	for _, failing := range [][]*cluster.Pod{r.drawPods(1), r.pods} {
		for _, pod := range failing {
			pod.SetReady(false)
		}
		r.awaitPods("not-ready", len(failing))
		for i, pod := range failing {
			if i < 2 {
				time.Sleep(time.Second)
			}
			pod.SetReady(true)
		}
		r.awaitPods("ready", len(r.pods))
	}
}

func (r *run) addReplica() {
	r.replicas = append(r.replicas, r.StartReplica())
	r.traffic.use(r.replicas)
}

// killReplica takes the oldest, so that in the end none is left that saw the first sessions begin.
func (r *run) killReplica() {
	victim := r.replicas[0]
	// A request that chose the replica just before it was taken out counts as in flight.
	r.killedReplicas.record(victim.Name, func() {
		r.replicas = r.replicas[1:]
		r.traffic.use(r.replicas)
		victim.Kill()
		r.traffic.round()
	})
	victim.Pod.Remove()
}

// loseValkey has sessions begin before, during and after a scale-up, with no store.
func (r *run) loseValkey() {
	r.Store.Kill()
	r.awaitAll("limpet_pin_store_up 0")
	for _, do := range []func(){func() { r.add(3) }, r.addReplica} {
		r.traffic.admit(0.05)
		do()
		r.traffic.round()
	}
	r.Store.Replace()
	r.awaitAll("limpet_pin_store_up 1")
}

func (r *run) failOver() {
	primary := r.Store.FailOver()
	process.Eventually(r.t, "every replica follows the new primary", func() bool {
		return strings.HasSuffix(r.Store.Command(primary, "pubsub", "numsub", "limpet:1:changes:0"), fmt.Sprint("\n", len(r.replicas)))
	})
	r.awaitAll("limpet_pin_store_up 1")
}
