package replicas

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/session/cookie"
	"limpet.dev/limpet/internal/session/pools"
)

type awayStore struct{ affinity.Store }

var errAway = errors.New("away")

func (awayStore) Get(context.Context, string, affinity.Key) (affinity.Pin, bool, error) {
	return affinity.Pin{}, false, errAway
}

func (awayStore) Put(context.Context, string, []affinity.Write) ([]affinity.Pin, error) {
	return nil, errAway
}

// A fleet is replicas whose store has been away since before they started.
type fleet struct {
	t    *testing.T
	all  []*Replicas
	pods []affinity.Pod
}

// start returns the new replica's pool of n application pods.
func (f *fleet) start(keys *cookie.Keys, n int) *affinity.Pool {
	log := slog.New(slog.DiscardHandler)
	r, mux := New("limpet/admin", keys, log), http.NewServeMux()
	r.Pools = pools.New(pools.Options{Store: awayStore{}, Peers: r, Log: log, Metrics: prometheus.NewRegistry()})
	r.Pools.Freeze(time.Now())
	r.Register(mux)
	server := httptest.NewServer(mux)
	f.t.Cleanup(server.Close)
	f.t.Cleanup(r.Close)
	addr := netip.MustParseAddrPort(server.Listener.Addr().String())
	f.all, f.pods = append(f.all, r), append(f.pods, affinity.Pod{
		Name: fmt.Sprint("limpet/", len(f.pods)), State: affinity.Ready,
		Endpoints: []affinity.Endpoint{{Addr: addr.Addr(), Ports: []affinity.Port{{Name: AdminPort, Number: addr.Port()}}}},
	})
	for _, r := range f.all {
		r.Pools.Pool("limpet/admin").Update(slices.Clone(f.pods))
	}
	pool := r.Pools.Pool("default/web")
	pool.Update(web(n))
	r.TakePins(f.t.Context())
	return pool
}

func web(n int) (pods []affinity.Pod) {
	for i := range n {
		pods = append(pods, affinity.Pod{Name: fmt.Sprint("default/web-", i), State: affinity.Ready})
	}
	return pods
}

func key(i int) affinity.Key { return affinity.ValueKey(fmt.Append(nil, i)) }

func TestAReplicaThatStartsInAnOutageTakesThePinsAndTheFrozenPods(t *testing.T) {
	f, keys := &fleet{t: t}, cookie.Random()
	first := f.start(keys, 3)
	const pins = 2*partPins + 1
	for i := range pins {
		first.Observe(affinity.Pin{Key: key(i), Pod: "default/" + strings.Repeat("x", 253), Expires: time.Now().Add(time.Hour)})
	}
	first.Update(web(9))
	second := f.start(keys, 9)
	want, _ := first.Frozen()
	if got, _ := second.Frozen(); second.Stats().Pins != pins || len(got) != 3 || !slices.Equal(got, want) {
		t.Errorf("%d pins, and the pods %v; want %d and %v", second.Stats().Pins, got, pins, want)
	}

	learned, issuer := affinity.LearnedKey([]byte("sid")), first.Members()[7]
	first.Learn(t.Context(), learned, issuer, 0)
	if pin, _ := second.Lookup(learned); pin.Pod != issuer.Name() {
		t.Errorf("a key that one replica learned has the pod %q at the other", pin.Pod)
	}
}

func TestNewPodsGetKeysInAnOutageOnlyWhileEveryReplicaAnswers(t *testing.T) {
	f, keys := &fleet{t: t}, cookie.Random()
	pool := f.start(keys, 1)
	f.start(keys, 1)
	pool.Update(web(9))
	podsUsed := func(first int) int {
		used := map[*affinity.Member]bool{}
		for i := range 100 {
			c, err := pool.Pick(t.Context(), affinity.Request{Key: key(first + i)})
			if err != nil {
				t.Fatal(err)
			}
			used[c.Member] = true
		}
		return len(used)
	}
	if n := podsUsed(0); n != 9 {
		t.Errorf("%d pods got keys", n)
	}
	f.start(cookie.Random(), 1) // it refuses the others
	if n := podsUsed(100); n != 1 {
		t.Errorf("with a replica out of reach, %d pods got keys", n)
	}
}

func TestAStrangerNeitherGetsNorGivesPins(t *testing.T) {
	f := &fleet{t: t}
	ours := f.start(cookie.Random(), 3)
	ours.Learn(t.Context(), key(1), ours.Members()[0], 0)
	theirs := f.start(cookie.Random(), 3)
	theirs.Learn(t.Context(), key(2), theirs.Members()[0], 0)
	if ours.Stats().Pins != 1 || theirs.Stats().Pins != 1 {
		t.Errorf("%d and %d pins, want each its own", ours.Stats().Pins, theirs.Stats().Pins)
	}
}
