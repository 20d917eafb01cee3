package drain

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/api/replicas"
	"limpet.dev/limpet/internal/session/pools"
)

type answer = replicas.Answer[[]Load]

const web = "a/web"

// says is the answer of a replica of that age, whose one pod drains.
func says(name string, age int, idle float64, connections int) answer {
	l := unused(web, affinity.Draining.String())
	l.Pins, l.Sessions, l.IdleSeconds, l.Connections, l.KnownSeconds = 1, 1, idle, connections, age
	return answer{Peer: replicas.Peer{Name: name, Ready: true}, Value: []Load{l}}
}

func fails(name string, ready bool, err error) answer {
	return answer{Peer: replicas.Peer{Name: name, Ready: ready}, Err: err}
}

func TestWhenAPodBecomesQuiet(t *testing.T) {
	const never, hour = -1, 3600
	unmarked := says("b", hour, -1, 0)
	unmarked.Value[0].State = affinity.Ready.String()
	until := func(end int, before answer, after ...answer) func(int) []answer {
		return func(second int) []answer {
			if second < end {
				return []answer{before}
			}
			return after
		}
	}
	for name, c := range map[string]struct {
		other func(second int) []answer
		want  int // the second from which the pod has been unused for a minute
	}{
		"unused, once earlier requests have settled": {until(0, answer{}), 2},
		"one replica sees the mark late":             {until(10, unmarked, says("b", hour, -1, 0)), 12},
		"used at another replica":                    {func(s int) []answer { return []answer{says("b", hour, float64(20+s), 0)} }, 40},
		"used at a replica that then exits":          {until(1, says("b", hour, 20, 0)), 40},
		"connected at a replica that then exits":     {until(100, says("b", hour, 500, 1), fails("b", false, syscall.ECONNREFUSED)), 159},
		"a replica is young":                         {func(s int) []answer { return []answer{says("b", 10+s, -1, 0)} }, 50},
		"a replica starts during the survey":         {until(1, says("b", hour, -1, 0), says("c", 0, -1, 0)), 2},
		"a ready replica is silent":                  {until(0, answer{}, fails("b", true, context.DeadlineExceeded)), never},
		"a ready replica refuses":                    {until(0, answer{}, fails("b", true, syscall.ECONNREFUSED)), never},
		"a replica has lost its node":                {until(0, answer{}, fails("b", false, context.DeadlineExceeded)), 32},
	} {
		s, start, got := NewSurvey(), time.Now(), never
		for second := 0; second < 300 && got == never; second++ {
			answers := append([]answer{says("a", hour+second, -1, 0)}, c.other(second)...)
			if s.report(answers, start.Add(time.Duration(second)*time.Second)).Quiet(web, time.Minute) {
				got = second
			}
		}
		if got != c.want {
			t.Errorf("%s: quiet at second %d, want %d", name, got, c.want)
		}
	}
	starting := NewSurvey().report([]answer{{Peer: replicas.Peer{Name: "a"}}}, time.Now())
	if starting.Quiet(web, 0) || (Report{}).Quiet(web, 0) || NewSurvey().Ask(t.Context(), nil).Quiet(web, 0) {
		t.Error("a pod is quiet though no replica has answered")
	}
}

func TestASurveyAddsUpPoolsAndReplicas(t *testing.T) {
	var peers []replicas.Peer
	var servers []*httptest.Server
	for i := range 2 {
		registry, mux := pools.New(pools.Options{Log: slog.New(slog.DiscardHandler), Metrics: prometheus.NewRegistry()}), http.NewServeMux()
		for _, name := range []string{"a/http", "a/udp"} {
			pool := registry.Pool(name)
			pool.Update([]affinity.Pod{{Name: web, State: affinity.Draining}, {Name: "a/spare", State: affinity.NotReady}})
			request := affinity.Request{Key: affinity.ValueKey([]byte("room"))}
			choice, err := pool.Pick(t.Context(), request)
			if err != nil {
				t.Fatal(err)
			}
			defer pool.Hold(request, choice.Member, func() {}).Release()
		}
		registerSessions(mux, registry)
		server := httptest.NewServer(mux)
		defer server.Close()
		servers = append(servers, server)
		peers = append(peers, replicas.Peer{Name: fmt.Sprint(i), Addr: netip.MustParseAddrPort(server.Listener.Addr().String()), Ready: true})
	}
	s := NewSurvey()
	r := s.Ask(t.Context(), peers)
	if l := r.Load(web); l.Sessions != 2 || l.Connections != 4 || l.IdleSeconds < 0 || !r.Seen(web) {
		t.Errorf("%+v; missing %v", l, r.Missing)
	}
	if spare, other := r.Load("a/spare"), r.Load("a/other"); spare.State != "not-ready" || spare.Sessions != 0 || other.State != Gone {
		t.Errorf("%+v and %+v", spare, other)
	}
	servers[1].Close()
	s.client.Close()
	if r := s.Ask(t.Context(), peers); r.Seen(web) || !slices.Equal(r.Missing, []string{"1"}) {
		t.Errorf("with a ready replica away, %v are missing", r.Missing)
	}
	peers[1].Ready = false
	if r := s.Ask(t.Context(), peers); !r.Seen(web) || r.Load(web).Connections != 2 {
		t.Errorf("after a replica has exited, %v are missing, and %+v", r.Missing, r.Load(web))
	}
}
