package affinity_test

import (
	"errors"
	"math/rand/v2"
	"net/netip"
	"path"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"limpet.dev/limpet/affinity"
)

// The promise, against a model: whatever happens to the pool, a session moves
// exactly when its pod cannot serve, and each move is reported once.
func TestSessionsMoveOnlyWhenTheirPodCannotServe(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pool := newPool(nil, affinity.Options{})
		pool.SetBalance(affinity.Balance{Placement: affinity.Placement(rapid.IntRange(0, 1).Draw(t, "placement"))})
		states, last := map[string]affinity.State{}, map[int]affinity.Choice{}
		moves := 0
		for range 20 {
			var pods []affinity.Pod
			clear(states)
			best := affinity.NotReady
			for i := range 6 {
				if state := affinity.State(rapid.IntRange(0, 3).Draw(t, "state")); state <= affinity.Ready {
					pods, states[podName(i)], best = append(pods, pod(i, state)), state, max(best, state)
				}
			}
			pool.Update(pods)
			for _, i := range rapid.SliceOfN(rapid.IntRange(0, 15), 0, 10).Draw(t, "sessions") {
				was, known := last[i]
				c, err := pool.TryPick(affinity.Request{Key: key(i), Mode: []affinity.Mode{affinity.Pinned, affinity.Carried}[i%2], Ticket: was.Ticket})
				switch {
				case best == affinity.NotReady:
					if !errors.Is(err, affinity.ErrNoPod) {
						t.Fatalf("with no pod: %v", err)
					}
					continue
				case err != nil:
					t.Fatal(err)
				case known && states[was.Member.Name()] != affinity.NotReady:
					if c.Member.Name() != was.Member.Name() {
						t.Fatalf("session %d left %s, which serves", i, was.Member.Name())
					}
				case states[c.Member.Name()] != best:
					t.Fatalf("session %d was placed on %s, which is %s", i, c.Member.Name(), states[c.Member.Name()])
				case known:
					moves++
				}
				last[i] = c
			}
		}
		if pool.Update(ready(6)); len(pool.moves) != moves || pool.sessions() != len(last) {
			t.Fatalf("%d moves reported of %d; %d sessions counted of %d", len(pool.moves), moves, pool.sessions(), len(last))
		}
	})
}

func TestScaleUpMovesNoPinnedKey(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.IntRange(1, 8).Draw(t, "pods")
		pool, was := newPool(ready(n), affinity.Options{}), make([]string, 200)
		for i := range was {
			was[i] = pool.podOf(t, i)
		}
		pool.Update(ready(n + rapid.IntRange(1, 8).Draw(t, "added")))
		wouldMove := 0
		for i := range was {
			if got := pool.podOf(t, i); got != was[i] {
				t.Fatalf("key %d moved from %s to %s", i, was[i], got)
			}
			if pool.Place(key(i)).Name() != was[i] {
				wouldMove++
			}
		}
		if wouldMove == 0 {
			t.Fatal("placement alone would have moved nothing, so this shows nothing")
		}
	})
}

func TestConcurrentFirstRequestsGetOnePod(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pool := newPool(ready(2), affinity.Options{})
		pool.SetBalance(affinity.Balance{Placement: affinity.LeastSessions}) // no two racers would agree by luck
		room, got := key(rapid.Int().Draw(t, "room")), make([]affinity.Choice, 16)
		var racers sync.WaitGroup
		racers.Go(func() {
			for i := range got {
				pool.Update(ready(2 + i))
			}
		})
		for i := range got {
			racers.Go(func() { got[i], _ = pool.TryPick(affinity.Request{Key: room}) })
		}
		racers.Wait()
		for _, c := range got {
			if c.Member == nil || c.Member != got[0].Member {
				t.Fatalf("got %v", got)
			}
		}
	})
}

func TestPicksDoNotAllocate(t *testing.T) {
	pool := newPool(ready(3), affinity.Options{})
	ticket := pool.must(t, affinity.Request{Key: key(1), Mode: affinity.Carried}).Ticket
	room := []byte("room-7")
	if n := testing.AllocsPerRun(100, func() {
		for _, r := range [...]affinity.Request{
			{Key: affinity.ValueKey(room)}, {Mode: affinity.Keyless}, {Key: key(1), Mode: affinity.Carried, Ticket: ticket},
		} {
			if _, err := pool.Pick(t.Context(), r); err != nil {
				t.Fatal(err)
			}
		}
	}); n > testing.AllocsPerRun(100, func() { key(1) }) {
		t.Errorf("%v allocations", n)
	}
}

func TestAPodKeepsItsSessionsButNotItsConnectionsInANewLife(t *testing.T) {
	pool := newPool(ready(1), affinity.Options{})
	first := pool.must(t, affinity.Request{Key: key(1)}).Member

	dualStack := ready(8)
	dualStack[0].Endpoints = append(dualStack[0].Endpoints, affinity.Endpoint{Addr: netip.MustParseAddr("fd00::1")})
	if pool.Update(dualStack); first.Context().Err() != nil {
		t.Error("a second address family ended the member")
	}
	swapped := ready(8)
	swapped[0].Endpoints, swapped[1].Endpoints = swapped[1].Endpoints, swapped[0].Endpoints
	pool.Update(swapped)
	if c := pool.must(t, affinity.Request{Key: key(1)}); c.Member.Name() != podName(0) || c.Member == first || first.Context().Err() == nil {
		t.Errorf("got %s; the old member's context is %v", c.Member.Name(), first.Context().Err())
	}
}

func eachMode(t *testing.T, test func(*testing.T, *watched, affinity.Request, string)) {
	for name, mode := range map[string]affinity.Mode{"pin": affinity.Pinned, "ticket": affinity.Carried} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				pool, r := newPool(ready(3), affinity.Options{MaxWaiting: 2}), affinity.Request{Key: key(1), Mode: mode}
				c := pool.must(t, r)
				r.Ticket = c.Ticket
				test(t, pool, r, c.Member.Name())
			})
		})
	}
}

func TestMoveHappensOnceAndClosesConnections(t *testing.T) {
	eachMode(t, func(t *testing.T, pool *watched, r affinity.Request, home string) {
		old, closed := pool.must(t, r).Member, 0
		hold := pool.Hold(r, old, func() { closed++ })
		pool.Update(except(3, home, affinity.NotReady))
		next := pool.must(t, r).Member.Name()
		pool.Update(ready(3))
		if got := pool.must(t, r).Member.Name(); got != next || next == home {
			t.Errorf("went from %s to %s to %s", home, next, got)
		}
		late := pool.Hold(r, old, func() { closed++ })
		want := []affinity.Move{{Pool: "default/web", Key: r.Key, From: home, FromID: affinity.IDOf(home), To: next, Cause: affinity.CauseNotReady}}
		if diff := cmp.Diff(want, pool.moves); diff != "" || closed != 2 {
			t.Errorf("%d connections closed, want 2; moves: %s", closed, diff)
		}
		hold.Release()
		if late.Release(); old.Connections() != 0 {
			t.Errorf("%d connections are still counted", old.Connections())
		}
	})
}

func TestOnlyTheRequestsOwnEvidenceMovesASession(t *testing.T) {
	eachMode(t, func(t *testing.T, pool *watched, r affinity.Request, home string) {
		m := pool.must(t, r).Member
		if m.Suspect(); pool.must(t, r).Member != m {
			t.Error("suspicion moved the session")
		}
		r.Failed = []*affinity.Member{m}
		if c := pool.must(t, r); c.Member == m || pool.moves[0].Cause != affinity.CauseUnreachable {
			t.Errorf("got %s and %v", c.Member.Name(), pool.moves)
		}
	})
}

func TestFail(t *testing.T) {
	eachMode(t, func(t *testing.T, pool *watched, r affinity.Request, home string) {
		r.OnFailure = affinity.FailOnFailure
		pool.Update(except(3, home, affinity.NotReady))
		for range 2 {
			if _, err := pool.TryPick(r); !errors.Is(err, affinity.ErrUnavailable) {
				t.Fatalf("while listed: %v", err)
			}
		}
		pool.Update(except(3, home))
		if _, err := pool.TryPick(r); !errors.Is(err, affinity.ErrLost) {
			t.Fatalf("once gone: %v", err)
		}
		r.Ticket = affinity.Ticket{}
		if c := pool.must(t, r); c.Reason != affinity.ReasonPlaced {
			t.Errorf("afterwards: %s", c.Reason)
		}
	})
}

func TestWait(t *testing.T) {
	eachMode(t, func(t *testing.T, pool *watched, r affinity.Request, home string) {
		r.OnFailure, r.Wait = affinity.WaitOnFailure, 30*time.Second
		pool.Update(except(3, home))
		if _, err := pool.TryPick(r); !errors.Is(err, affinity.ErrWouldBlock) {
			t.Fatalf("TryPick: %v", err)
		}
		var waiters sync.WaitGroup
		for range 2 {
			waiters.Go(func() {
				if c, err := pool.Pick(t.Context(), r); err != nil || c.Member.Name() != home {
					t.Errorf("a waiter got %v, %v", c, err)
				}
			})
		}
		time.Sleep(29*time.Second + time.Millisecond)
		if _, err := pool.Pick(t.Context(), r); !errors.Is(err, affinity.ErrBusy) {
			t.Errorf("past the cap: %v", err)
		}
		pool.Update(ready(3))
		waiters.Wait()

		pool.Update(except(3, home))
		started := time.Now()
		if c, err := pool.Pick(t.Context(), r); err != nil || c.Reason != affinity.ReasonMoved || time.Since(started) != r.Wait {
			t.Errorf("after %s: %v, %v", time.Since(started), c, err)
		}
	})
}

func TestATicketWaitsForAReplicaThatLags(t *testing.T) {
	for name, versions := range map[string][3]uint64{"with versions": {10, 11, 12}, "without": {}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ahead, behind := newPool(nil, affinity.Options{}), newPool(nil, affinity.Options{})
				time.Sleep(time.Second)
				behind.UpdateAt(versions[0], ready(1))
				ahead.UpdateAt(versions[1], ready(2)[1:])
				r := affinity.Request{Key: key(1), Mode: affinity.Carried}
				r.Ticket = ahead.must(t, r).Ticket
				if _, err := behind.Pick(t.Context(), r); !errors.Is(err, affinity.ErrBehind) {
					t.Fatalf("got %v, want ErrBehind", err)
				}
				time.AfterFunc(time.Second, func() { behind.UpdateAt(versions[1], ready(2)) })
				if c, err := behind.Pick(t.Context(), r); err != nil || c.Member.Name() != podName(1) {
					t.Fatalf("got %v, %v", c, err)
				}

				// One that starts after the pod has gone is not behind.
				restarted := newPool(nil, affinity.Options{})
				restarted.UpdateAt(versions[2], ready(1))
				if c := restarted.must(t, r); c.Reason != affinity.ReasonMoved {
					t.Errorf("after a restart: %s", c.Reason)
				}
			})
		})
	}
}

func TestLearn(t *testing.T) {
	pool := newPool(ready(3), affinity.Options{})
	r := affinity.Request{Key: key(1), Mode: affinity.Learned}
	placed := pool.must(t, r)
	if placed.Reason != affinity.ReasonUnpinned || pool.Stats().Pins != 0 {
		t.Fatalf("a request made a learned pin: %v", placed)
	}
	issuer := pool.must(t, affinity.Request{Mode: affinity.Keyless, Failed: []*affinity.Member{placed.Member}}).Member
	if !pool.Learn(t.Context(), r.Key, issuer, 0) || pool.Learn(t.Context(), r.Key, placed.Member, 0) {
		t.Error("want the first response to pin the key, and the second not to")
	}
	if got := pool.must(t, r).Member; got != issuer {
		t.Errorf("got %s, want %s", got.Name(), issuer.Name())
	}
	if pool.Update(except(3, issuer.Name())); !pool.Learn(t.Context(), r.Key, placed.Member, 0) || pool.sessions() != 1 {
		t.Error("a pin to a pod that has gone kept another from handing out the key")
	}
}

func TestALabelIsAPodsNameInAnyNamespaceOrElseItsOnlyHostname(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	labels := []string{"a", "b", "b-0", "c", "z", "one/a"}
	for range 500 {
		var pods []affinity.Pod
		for _, i := range random.Perm(len(labels) - 1)[:random.IntN(len(labels))] {
			namespace := []string{"one/", "one/", "one-more/", ""}[random.IntN(4)]
			pods = append(pods, affinity.Pod{Name: namespace + labels[i], Hostname: []string{"", labels[i], "c", "z"}[random.IntN(4)]})
		}
		pool := newPool(pods, affinity.Options{})
		for _, label := range labels {
			fits := slices.DeleteFunc(slices.Clone(pods), func(p affinity.Pod) bool { return path.Base(p.Name) != label })
			if len(fits) == 0 {
				fits = slices.DeleteFunc(slices.Clone(pods), func(p affinity.Pod) bool { return p.Hostname != label })
			}
			if m := pool.ByLabel(label); (m != nil) != (len(fits) == 1) || m != nil && m.Name() != fits[0].Name {
				t.Fatalf("%q among %v finds %v, but %v fit it", label, pods, m, fits)
			}
		}
	}
}

func TestLabelsNeverFindTheWrongPod(t *testing.T) {
	pods := append(ready(2), affinity.Pod{Name: "default/other-1", Hostname: "web-0"}, affinity.Pod{Name: "default/x", Hostname: "alias"})
	pool := newPool(pods, affinity.Options{})
	name := func(m *affinity.Member) string {
		if m == nil {
			return ""
		}
		return m.Name()
	}
	got := []string{name(pool.ByLabel("web-0")), name(pool.ByLabel("alias")), name(pool.ByOrdinal("0")), name(pool.ByOrdinal("1")), name(pool.ByOrdinal("00"))}
	if diff := cmp.Diff([]string{podName(0), "default/x", podName(0), "", ""}, got); diff != "" {
		t.Error(diff)
	}
}
