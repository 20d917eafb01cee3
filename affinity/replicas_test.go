package affinity_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"limpet.dev/limpet/affinity"
)

// A fleet is some replicas around a shared store that announces its changes only
// when told to. It is for one goroutine.
type fleet struct {
	pins     map[affinity.Key]affinity.Pin // without a pod for an end
	replicas []*fleetReplica
}

type fleetReplica struct {
	*watched
	fleet  *fleet
	unread []func()
	deaf   bool // it misses announcements
}

func newFleet(n int, pods []affinity.Pod) *fleet {
	f := &fleet{pins: map[affinity.Key]affinity.Pin{}}
	for range n {
		r := &fleetReplica{fleet: f}
		r.watched = newPool(pods, affinity.Options{Store: r})
		f.replicas = append(f.replicas, r)
	}
	return f
}

func (f *fleet) announce(change func(*affinity.Pool)) {
	for _, r := range f.replicas {
		if !r.deaf {
			r.unread = append(r.unread, func() { change(r.Pool) })
		}
	}
}

func (r *fleetReplica) read() {
	for _, change := range r.unread {
		change()
	}
	r.unread = nil
}

// reconnect does what a replica does after it has missed announcements.
func (r *fleetReplica) reconnect() {
	r.deaf = false
	r.Resync()
	_ = r.Flush(context.Background()) // this store never fails
	for _, pin := range r.fleet.pins {
		if pin.Pod != "" {
			r.Observe(pin)
		}
	}
}

func (f *fleet) settle() {
	for range 2 {
		for _, r := range f.replicas {
			if r.read(); r.deaf {
				r.reconnect()
			}
			_ = r.Flush(context.Background())
		}
	}
	f.replicas[0].Settle(context.Background(), "", nil)
}

func (r *fleetReplica) Get(_ context.Context, _ string, key affinity.Key) (affinity.Pin, bool, error) {
	pin := r.fleet.pins[key]
	return pin, pin.Pod != "", nil
}

func (r *fleetReplica) Put(_ context.Context, _ string, writes []affinity.Write) (stand []affinity.Pin, _ error) {
	for _, w := range writes {
		old, stands := r.fleet.pins[w.Pin.Key], w.Pin
		switch {
		case old.Pod != "" && w.Pin.Pod != "":
			stands = w.Merge(old)
		case old.Placed.After(w.Pin.Placed), old.Pod == "" && old.Placed.Equal(w.Pin.Placed):
			stands = old
		}
		if stands != old {
			r.fleet.pins[stands.Key] = stands
			r.fleet.announce(func(p *affinity.Pool) { p.Observe(stands) })
		}
		stand = append(stand, stands)
	}
	return stand, nil
}

func (r *fleetReplica) Delete(_ context.Context, _ string, pins []affinity.Pin) error {
	for _, pin := range pins {
		if old := r.fleet.pins[pin.Key]; old.Pod != "" && !old.Placed.After(pin.Placed) {
			delete(r.fleet.pins, pin.Key)
			r.fleet.announce(func(p *affinity.Pool) { p.Forget(old.Key, old.Placed) })
		}
	}
	return nil
}

func (*fleetReplica) Shared() bool                { return true }
func (*fleetReplica) Replicas() affinity.Replicas { return affinity.Replicas{} }

func (r *fleetReplica) Turn(context.Context, string) func() {
	r.read()
	return func() {}
}

func (r *fleetReplica) Settle(_ context.Context, _ string, keys []affinity.Key) (closing []affinity.Key) {
	for _, other := range r.fleet.replicas {
		other.read()
		closing = append(closing, slices.DeleteFunc(slices.Clone(keys), func(key affinity.Key) bool { return !other.Closing(key) })...)
	}
	return closing
}

// A room is what the model knows of one key.
type room struct {
	pod   string // empty while it has no session
	epoch int64  // the last that a pod was told
	rises bool   // the next must be higher
	state affinity.SessionState
	from  string
}

func TestEveryReplicaTellsTheSameStory(t *testing.T) {
	ctx := context.Background()
	rapid.Check(t, func(t *rapid.T) {
		pods := ready(3)
		f, rooms := newFleet(3, slices.Clone(pods)), make([]room, 3)
		for _, r := range f.replicas {
			r.SetEpochs(true)
		}
		// Requests go to a replica that has read the news. The others may be behind.
		draw := func(t *rapid.T) (*fleetReplica, affinity.Request, *room, *affinity.Member) {
			r, i := rapid.SampledFrom(f.replicas).Draw(t, "replica"), rapid.IntRange(0, len(rooms)-1).Draw(t, "room")
			if r.read(); r.deaf {
				r.reconnect()
			}
			return r, affinity.Request{Key: key(i), CloseFirst: true}, &rooms[i], r.Members()[rapid.IntRange(0, 2).Draw(t, "pod")]
		}
		check := func(t *rapid.T, want *room, c affinity.Choice, err error) {
			if err != nil {
				t.Fatal(err)
			}
			if c.Member.Name() != want.pod || c.State != want.state || c.State == affinity.SessionMoved && c.From != want.from {
				t.Fatalf("got %s, %s from %q; want %+v", c.Member.Name(), c.State, c.From, *want)
			}
			if c.Epoch < want.epoch || (c.Epoch > want.epoch) != want.rises {
				t.Fatalf("epoch %d; want %+v", c.Epoch, *want)
			}
			want.epoch, want.rises, want.state = c.Epoch, false, affinity.SessionHeld
		}
		request := func(t *rapid.T, r *fleetReplica, request affinity.Request, want *room) {
			c, err := r.Pick(ctx, request)
			if err == nil && want.pod == "" {
				want.pod, want.rises, want.state = c.Member.Name(), true, affinity.SessionNew
			}
			check(t, want, c, err)
		}
		t.Repeat(map[string]func(*rapid.T){
			"request": func(t *rapid.T) {
				r, req, want, _ := draw(t)
				request(t, r, req, want)
			},
			"claim": func(t *rapid.T) {
				r, req, want, to := draw(t)
				if want.pod == "" {
					if want.pod, want.rises, want.state = to.Name(), true, affinity.SessionNew; to == r.Members()[0] {
						want.state = affinity.SessionHeld
					}
				}
				if got := r.Claim(ctx, affinity.Request{Mode: affinity.Keyless}, req.Key, r.Members()[0], to); got != (want.pod == to.Name()) {
					t.Fatalf("the claim for %s: %t; want %+v", to.Name(), got, *want)
				}
			},
			"release": func(t *rapid.T) {
				r, req, want, m := draw(t)
				if got := r.End(ctx, req, m); got != (want.pod == m.Name()) {
					t.Fatalf("the release by %s: %t; want %+v", m.Name(), got, *want)
				} else if got {
					want.pod = ""
				}
			},
			"operator": func(t *rapid.T) {
				r, req, want, to := draw(t)
				if err := r.MovePin(ctx, req.Key, to.Name()); errors.Is(err, affinity.ErrNoPin) != (want.pod == "") {
					t.Fatalf("%v; want %+v", err, *want)
				}
				if want.pod != "" && want.pod != to.Name() {
					want.from, want.pod, want.rises, want.state = want.pod, to.Name(), true, affinity.SessionMoved
				}
			},
			"replay": func(t *rapid.T) {
				r, req, want, to := draw(t)
				request(t, r, req, want)
				from := r.Member(affinity.IDOf(want.pod))
				if to == from {
					to = nil
				}
				c, err := r.Replay(ctx, req, from, to)
				if err != nil || c.Member == from || to != nil && c.Member != to {
					t.Fatalf("the replay gave %+v, %v", c, err)
				}
				want.from, want.pod, want.rises, want.state = want.pod, c.Member.Name(), true, affinity.SessionMoved
				check(t, want, c, err)
			},
			"restart": func(t *rapid.T) {
				r, req, want, _ := draw(t)
				for i := range rooms { // so that each has been told of its pod's present life
					request(t, r, affinity.Request{Key: key(i)}, &rooms[i])
				}
				at := slices.IndexFunc(pods, func(p affinity.Pod) bool { return p.Name == want.pod })
				pods[at].UID += "+"
				for _, r := range f.replicas {
					r.Update(slices.Clone(pods))
				}
				for i := range rooms {
					if w := &rooms[i]; w.pod == pods[at].Name {
						w.rises, w.state = true, affinity.SessionMoved
						req.Key = key(i)
						c, err := r.Pick(ctx, req)
						w.from = w.pod
						check(t, w, c, err)
					}
				}
			},
			"go deaf": func(t *rapid.T) { rapid.SampledFrom(f.replicas).Draw(t, "replica").deaf = true },
			"write back": func(t *rapid.T) {
				r := rapid.SampledFrom(f.replicas).Draw(t, "replica")
				r.Resync()
				_ = r.Flush(ctx)
			},
			"count": func(t *rapid.T) {
				f.settle()
				for _, r := range f.replicas {
					for _, m := range r.Members() {
						want := len(slices.DeleteFunc(slices.Clone(rooms), func(r room) bool { return r.pod != m.Name() }))
						if m.Sessions() != want {
							t.Fatalf("%s has %d sessions; want %+v", m.Name(), m.Sessions(), rooms)
						}
					}
				}
			},
		})
	})
}

// open begins a session of the given kind as a door would, and returns its pod.
func open(ctx context.Context, pool *affinity.Pool, mode affinity.Mode, i int) (*affinity.Member, error) {
	r := affinity.Request{Key: key(i), Mode: mode}
	c, err := pool.Pick(ctx, r)
	if err == nil && (mode == affinity.Opening || mode == affinity.Learned) {
		pool.LearnFrom(ctx, r, c.Member, affinity.ValueKey(fmt.Appendf(nil, "id-%d", i)))
		pool.Finish(r)
	}
	return c.Member, err
}

func TestLimitsCountEveryKindOfSessionAtEveryReplica(t *testing.T) {
	modes := rapid.SampledFrom([]affinity.Mode{affinity.Pinned, affinity.Opening, affinity.Learned, affinity.Carried})
	rapid.Check(t, func(t *rapid.T) {
		f := newFleet(3, ready(3))
		b := affinity.Balance{MaxSessions: 4, Placement: rapid.SampledFrom([]affinity.Placement{affinity.Hash, affinity.LeastSessions}).Draw(t, "placement")}
		for _, r := range f.replicas {
			r.SetBalance(b)
		}
		taken := map[string]int{}
		for i := range 15 {
			m, err := open(context.Background(), rapid.SampledFrom(f.replicas).Draw(t, "replica").Pool, modes.Draw(t, "mode"), i)
			if errors.Is(err, affinity.ErrFull) != (i >= 12) {
				t.Fatalf("session %d: %v, after %v", i, err, taken)
			}
			if err != nil {
				continue
			}
			if taken[m.Name()]++; taken[m.Name()] > 4 || b.Placement == affinity.LeastSessions && taken[m.Name()] != i/3+1 {
				t.Fatalf("session %d: %v", i, taken)
			}
		}
	})
}

func TestCookiesAndPerPodConnectionsCountAtEveryReplica(t *testing.T) {
	f := newFleet(2, ready(1))
	a, b := f.replicas[0], f.replicas[1]
	expect := func(want int, when string) {
		t.Helper()
		a.Sweep()
		if f.settle(); a.sessions() != want || b.sessions() != want {
			t.Fatalf("%s: %d and %d sessions, want %d", when, a.sessions(), b.sessions(), want)
		}
	}
	r := affinity.Request{Key: key(1), Mode: affinity.Carried}
	r.Ticket = a.must(t, r).Ticket
	a.must(t, r) // neither waits for the store
	expect(1, "a cookie has returned")
	hold := a.Hold(affinity.Request{Mode: affinity.Direct}, a.Members()[0], func() {})
	expect(2, "a per-pod connection is open")
	hold.Release()
	expect(1, "it has closed")
	b.End(t.Context(), r, nil)
	expect(0, "the cookie's session has ended")
	if c := a.must(t, r); c.Reason != affinity.ReasonPlaced || c.Ticket.Placed <= r.Ticket.Placed {
		t.Errorf("the ended cookie was followed: %+v", c)
	}
}

func TestAChainOfIDsIsOneSession(t *testing.T) {
	f := newFleet(2, ready(1))
	r := affinity.Request{Key: affinity.RandomKey(), Mode: affinity.Opening}
	for turn := range 10 {
		pool := f.replicas[turn%2]
		pool.SetBalance(affinity.Balance{MaxSessions: 1})
		c, err := pool.Pick(t.Context(), r)
		if err != nil {
			t.Fatal(turn, err)
		}
		id, _ := pool.LearnFrom(t.Context(), r, c.Member, key(turn), key(100+turn))
		pool.Finish(r)
		r = affinity.Request{Key: id}
	}
	f.settle()
	for _, pool := range f.replicas {
		if pins := pool.Stats().Pins; pins != 20 || pool.sessions() != 1 {
			t.Errorf("%d pins count as %d sessions", pins, pool.sessions())
		}
	}
}

func TestANewSessionOutranksAnEndFromAClockThatIsAhead(t *testing.T) {
	f := newFleet(1, ready(1))
	pool, ahead := f.replicas[0], time.Now().Add(time.Hour)
	f.pins[key(1)] = affinity.Pin{Key: key(1), Placed: ahead}
	if _, err := pool.Pick(t.Context(), affinity.Request{Key: key(1)}); err != nil || !f.pins[key(1)].Placed.After(ahead) {
		t.Errorf("got %+v, %v", f.pins[key(1)], err)
	}
}

func TestARisenEpochIsAtEveryReplicaBeforeThePodHearsOfIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, r := newFleet(2, ready(1)), affinity.Request{Key: key(1)}
		epoch := func(i int) int64 {
			f.replicas[i].SetEpochs(true)
			c, err := f.replicas[i].Pick(t.Context(), r)
			if err != nil {
				t.Fatal(err)
			}
			return c.Epoch
		}
		first := epoch(0)
		f.settle()
		for _, state := range []affinity.State{affinity.NotReady, affinity.Ready} { // the other replica misses both
			time.Sleep(time.Second)
			f.replicas[0].Update(except(1, podName(0), state))
		}
		if second, other := epoch(0), epoch(1); second <= first || other != second {
			t.Errorf("the epochs are %d, %d and then %d at the other replica", first, second, other)
		}
	})
}
