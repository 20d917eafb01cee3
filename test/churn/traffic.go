package churn

import (
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"limpet.dev/limpet/test/chart"
)

const (
	workers = 16
	// One session in this many also keeps a WebSocket. It shares no factor with the number of kinds.
	socketEvery = 25
)

// traffic visits the sessions in turn, for as long as the scenario runs.
type traffic struct {
	sessions []*session
	replicas atomic.Pointer[[]*chart.Replica]
	client   *http.Client

	// admitted is how many sessions may have begun; the rest join during the scenario.
	admitted atomic.Int64
	visits   atomic.Int64
	stop     atomic.Bool
	running  sync.WaitGroup
}

func startTraffic(seed uint64, sessions int, namespace string, replicas []*chart.Replica) *traffic {
	t := &traffic{client: &http.Client{
		Timeout: requestTimeout, Transport: &http.Transport{MaxIdleConnsPerHost: 2 * workers},
	}}
	t.use(replicas)
	for id := range sessions {
		k := kinds[id%len(kinds)]
		t.sessions = append(t.sessions, &session{kind: k, id: id, host: k.name + "." + namespace + ".test"})
	}
	t.admitted.Store(int64(sessions) * 4 / 10)
	for worker := range uint64(workers) {
		random := rand.New(rand.NewPCG(seed, worker))
		t.running.Go(func() {
			for !t.stop.Load() {
				t.visit(t.sessions[t.visits.Add(1)%int64(sessions)], random)
			}
		})
	}
	return t
}

// use names the replicas that are up, as a load balancer's health checks would.
func (t *traffic) use(replicas []*chart.Replica) {
	up := slices.Clone(replicas)
	t.replicas.Store(&up)
}

func (t *traffic) pick(random *rand.Rand) *chart.Replica {
	up := *t.replicas.Load()
	return up[random.IntN(len(up))]
}

func (t *traffic) visit(s *session, random *rand.Rand) {
	s.visiting.Lock()
	defer s.visiting.Unlock()
	if int64(s.id) >= t.admitted.Load() {
		return
	}
	if s.id%socketEvery == 0 && s.begun {
		s.talk(t.client, t.pick(random))
	}
	var together sync.WaitGroup
	if s.room && (!s.begun || random.IntN(10) == 0) {
		via := t.pick(random)
		together.Go(func() { s.get(t.client, via) })
	}
	s.get(t.client, t.pick(random))
	together.Wait()
}

// admit lets a further share of the sessions begin.
func (t *traffic) admit(share float64) { t.admitted.Add(int64(share * float64(len(t.sessions)))) }

// round returns once every session has been visited again, however slow the machine.
func (t *traffic) round() {
	for goal := t.visits.Load() + int64(len(t.sessions)+workers); t.visits.Load() < goal; {
		time.Sleep(10 * time.Millisecond)
	}
}

func (t *traffic) end() {
	t.stop.Store(true)
	t.running.Wait()
	for _, s := range t.sessions {
		s.hangUp()
	}
	t.client.CloseIdleConnections()
}
