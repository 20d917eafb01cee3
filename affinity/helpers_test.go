package affinity_test

import (
	"flag"
	"fmt"
	"net/netip"
	"os"
	"sync"
	"testing"

	"limpet.dev/limpet/affinity"
)

// TestMain seeds the property tests; -rapid.seed=0 asks for a random one.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "20261225"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func podName(i int) string { return fmt.Sprintf("default/web-%d", i) }

func pod(i int, state affinity.State) affinity.Pod {
	addr := netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)})
	return affinity.Pod{Name: podName(i), State: state, Endpoints: []affinity.Endpoint{{Addr: addr}}}
}

func ready(n int) (pods []affinity.Pod) {
	for i := range n {
		pods = append(pods, pod(i, affinity.Ready))
	}
	return pods
}

// except returns n ready pods, with the named one in another state or, given none, left out.
func except(n int, name string, state ...affinity.State) (pods []affinity.Pod) {
	for _, p := range ready(n) {
		if p.Name == name {
			if len(state) == 0 {
				continue
			}
			p.State = state[0]
		}
		pods = append(pods, p)
	}
	return pods
}

func key(i int) affinity.Key { return affinity.ValueKey(fmt.Appendf(nil, "key-%d", i)) }

// A watched pool records its moves.
type watched struct {
	*affinity.Pool
	mu    sync.Mutex
	moves []affinity.Move
}

func newPool(pods []affinity.Pod, opts affinity.Options) *watched {
	w := &watched{}
	opts.OnMove = func(m affinity.Move) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.moves = append(w.moves, m)
	}
	w.Pool = affinity.NewPool("default/web", opts)
	w.Update(pods)
	return w
}

type fataler interface {
	Helper()
	Fatal(...any)
}

func (w *watched) must(t fataler, r affinity.Request) affinity.Choice {
	t.Helper()
	c, err := w.TryPick(r)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func (w *watched) podOf(t fataler, i int) string {
	t.Helper()
	return w.must(t, affinity.Request{Key: key(i)}).Member.Name()
}

func (w *watched) sessions() (n int) {
	for _, m := range w.Members() {
		n += m.Sessions()
	}
	return n
}
