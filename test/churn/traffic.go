package churn

import (
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	workers = 16
	// One session in this many also keeps a WebSocket. It shares no factor with the number of kinds.
	socketEvery = 25
)

// traffic visits the sessions in turn, for as long as the scenario runs.
type traffic struct {
	sessions []*session
	replicas []*replica
	client   *http.Client

	// admitted is how many sessions may have begun; the rest join during the scenario.
	admitted atomic.Int64
	// noLearning holds back new learned keys, which no replica can pass on while the store is away.
	noLearning atomic.Bool
	visits     atomic.Int64
	stop       atomic.Bool
	running    sync.WaitGroup
}

func startTraffic(seed uint64, sessions int, replicas []*replica) *traffic {
	t := &traffic{replicas: replicas, client: &http.Client{
		Timeout: requestTimeout, Transport: &http.Transport{MaxIdleConnsPerHost: 2 * workers},
	}}
	for id := range sessions {
		t.sessions = append(t.sessions, &session{kind: kinds[id%len(kinds)], id: id})
	}
	t.admitted.Store(int64(sessions) * 6 / 10)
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

// pick returns a replica that is up, as a load balancer with health checks would.
func (t *traffic) pick(random *rand.Rand) *replica {
	for {
		if r := t.replicas[random.IntN(len(t.replicas))]; r.up.Load() {
			return r
		}
	}
}

func (t *traffic) visit(s *session, random *rand.Rand) {
	s.visiting.Lock()
	defer s.visiting.Unlock()
	if int64(s.id) >= t.admitted.Load() || !s.begun && s.learned && t.noLearning.Load() {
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
