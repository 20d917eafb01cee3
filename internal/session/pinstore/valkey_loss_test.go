//go:build lab && unix

package pinstore

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/session/journal"
	"limpet.dev/limpet/test/process"
	"limpet.dev/limpet/test/valkey"
)

// run maintains the replica's pools, as a process does, and returns one of them.
func (r *replica) run(t *testing.T, pods []affinity.Pod) *affinity.Pool {
	var running sync.WaitGroup
	running.Go(func() { r.pools.Run(t.Context()) })
	t.Cleanup(running.Wait)
	pool := r.pools.Pool("default/web")
	pool.Update(pods)
	return pool
}

// establish begins n sessions, and returns a check that they are where they were.
func establish(t *testing.T, pool *affinity.Pool, first, n int) (check func(*affinity.Pool)) {
	was := make([]string, n)
	for i := range was {
		was[i] = podOf(t, pool, first+i)
		podOf(t, pool, first+i)
	}
	return func(pool *affinity.Pool) {
		t.Helper()
		moved := 0
		for i := range was {
			if podOf(t, pool, first+i) != was[i] {
				moved++
			}
		}
		if moved > 0 {
			t.Errorf("%d of %d sessions moved", moved, n)
		}
	}
}

func pinsIn(server *valkey.Server, pattern string) int {
	return len(strings.Fields(server.CLI("keys", pattern)))
}

func TestAReplicaStartsWhileValkeyIsAway(t *testing.T) {
	server := valkey.Start(t)
	server.Kill()
	r := start(t, "valkey://"+server.Addr+"?"+patient)
	pool := r.run(t, pods(0, 3))
	check := establish(t, pool, 0, 20)
	if r.Up() || testutil.ToFloat64(r.failures) != 1 {
		t.Error("the outage was not reported")
	}
	server.Revive()
	process.Eventually(t, "the pins are stored", func() bool { return r.Up() && pinsIn(server, "limpet:1:pin:*") == 20 })
	check(start(t, "valkey://"+server.Addr+"?"+patient).run(t, pods(0, 9)))
}

func TestKeysBornInAnOutageDoNotSplitInAScaleUp(t *testing.T) {
	for name, outage := range map[string][2]func(*valkey.Server){
		"killed": {(*valkey.Server).Kill, (*valkey.Server).Revive},
		"hung":   {func(s *valkey.Server) { s.Signal(syscall.SIGSTOP) }, func(s *valkey.Server) { s.Signal(syscall.SIGCONT) }},
	} {
		t.Run(name, func(t *testing.T) {
			server, ra, rb, _, _ := pair(t, "timeout=1s")
			a, b := ra.run(t, pods(0, 3)), rb.run(t, pods(0, 3))
			since := time.Now()
			process.Eventually(t, "both check the store", func() bool { return ra.lastOK.Load().After(since) && rb.lastOK.Load().After(since) })
			if outage[0](server); name == "killed" {
				process.Eventually(t, "both notice", func() bool { return !ra.Up() && !rb.Up() })
			}
			a.Update(pods(0, 6)) // the other replica hears of them later
			check := establish(t, a, 0, 1000)
			check(b)
			b.Update(pods(0, 6))
			outage[1](server)
			process.Eventually(t, "the outage is over", func() bool {
				_, frozen := a.Frozen()
				return !frozen && rb.Up() && pinsIn(server, "limpet:1:pin:*") == 1000
			})
			check(a)
			check(b)
			if establish(t, a, 1000, 100); a.Members()[5].Pins() == 0 {
				t.Error("a new pod gets no keys after the outage")
			}
		})
	}
}

func TestAFlushMovesNoSession(t *testing.T) {
	server := valkey.Start(t)
	spec := "valkey://" + server.Addr + "?" + patient
	a := start(t, spec).run(t, pods(0, 3))
	check := establish(t, a, 0, 60)
	a.Update(pods(0, 9))
	for range 2 { // the second time no renewal is on its way
		server.CLI("flushall")
		process.Eventually(t, "the pins are written back", func() bool { return pinsIn(server, "limpet:1:pin:*") == 60 })
	}
	server.CLI("flushall")
	check(start(t, spec).run(t, pods(0, 9)))
	check(a)
}

func TestAnEvictedPinStillWins(t *testing.T) {
	server := valkey.Start(t, "--maxmemory", "4mb", "--maxmemory-policy", "volatile-ttl")
	spec := "valkey://" + server.Addr + "?" + patient
	r := start(t, spec)
	a := r.run(t, pods(0, 3))
	check := establish(t, a, 0, 200)
	a.Update(pods(0, 9))
	process.Eventually(t, "a flood evicts them", func() bool {
		server.CLI("eval", "for i = 1, 500 do redis.call('SET', ARGV[1] .. i, string.rep('x', 1000), 'EX', 99999) end", "0", fmt.Sprint("flood", time.Now().UnixNano()))
		return pinsIn(server, "limpet:1:pin:*") < 100
	})
	late := start(t, spec)
	check(late.run(t, pods(0, 9)))
	check(a)
	if !strings.Contains(late.log.String(), "noeviction") {
		t.Errorf("the log does not name the fix: %s", late.log)
	}
}

func TestAFailoverFindsTheNewPrimary(t *testing.T) {
	old := valkey.Start(t, "--repl-diskless-sync-delay", "0")
	next := valkey.Start(t, "--replicaof", "127.0.0.1", old.Port, "--repl-diskless-sync-delay", "0")
	spec := "valkey://" + old.Addr + "?addr=" + next.Addr + "&" + patient
	r := start(t, spec)
	a := r.run(t, pods(0, 3))
	check := establish(t, a, 0, 20)
	next.CLI("replicaof", "no", "one")
	old.CLI("replicaof", "127.0.0.1", next.Port)
	during := establish(t, a, 20, 20)
	process.Eventually(t, "the new primary has every pin", func() bool { return r.Up() && pinsIn(next, "limpet:1:pin:*") == 40 })
	b := start(t, spec).run(t, pods(0, 9))
	check(b)
	during(b)
}

func TestTwoClustersShareNoPins(t *testing.T) {
	server, lines := valkey.Start(t), goldenNotice(t)
	server.CLI("set", lines[0], lines[2], "px", lines[1])
	spec := "valkey://" + server.Addr + "?" + patient
	east, west := startIn(t, Cluster{UID: "east"}, spec).run(t, pods(0, 3)), startIn(t, Cluster{UID: "west"}, spec).run(t, pods(5, 8))
	if _, ok := east.Lookup(goldenPin.Key); !ok || west.Stats().Pins != 0 {
		t.Error("want the pins from before marks with the first cluster alone")
	}
	for _, c := range []Cluster{{"one", "default"}, {"two", "other"}} {
		if _, ok := startIn(t, c, spec).pools.Pool("default/web").Lookup(goldenPin.Key); !ok {
			t.Errorf("the installation in the namespace %s has lost its pins", c.Namespace)
		}
	}
	inEast, inWest := establish(t, east, 100, 20), establish(t, west, 100, 20)
	server.CLI("flushall")
	process.Eventually(t, "both write back", func() bool {
		return pinsIn(server, "limpet:1:pin:*") == 21 && pinsIn(server, "limpet:west:1:pin:*") == 20
	})
	inEast(east)
	inWest(west)
	inWest(startIn(t, Cluster{UID: "west"}, spec).run(t, pods(0, 9)))
	if asked := startIn(t, Cluster{UID: "north"}, spec+"&prefix=limpet").run(t, nil); asked.Stats().Pins != 21 {
		t.Errorf("a cluster that names the prefix has %d of its pins", asked.Stats().Pins)
	}
}

func TestACookieSessionIsOneSessionAtEveryReplica(t *testing.T) {
	_, ra, rb, _, _ := pair(t, patient)
	a, b := ra.run(t, pods(0, 1)), rb.run(t, pods(0, 1))
	r := affinity.Request{Key: affinity.RandomKey(), Mode: affinity.Carried, Timeout: time.Second}
	c, err := a.Pick(t.Context(), r)
	process.Check(t, err)
	r.Ticket = c.Ticket
	closed := make(chan struct{})
	defer a.Hold(r, c.Member, func() { close(closed) }).Release()
	opened := time.Now()
	process.Eventually(t, "the other replica knows of the connection, past the timeout", func() bool {
		return time.Since(opened) > 5*r.Timeout && b.Carries(r.Key)
	})

	a.Update(pods(1, 4))
	b.Update(pods(1, 4))
	moved, err := b.Pick(t.Context(), r)
	process.Check(t, err)
	<-closed
	again, err := a.Pick(t.Context(), r)
	process.Check(t, err)
	if moves := journal.Merge(journal.Filter{}, ra.pools.Journal().Query(journal.Filter{}), rb.pools.Journal().Query(journal.Filter{})).Total; again.Ticket != moved.Ticket || moves != 1 {
		t.Errorf("%d moves, to %+v and %+v", moves, moved.Ticket, again.Ticket)
	}
}

func TestCookieSessionsDoNotKeepAReplicaFromStarting(t *testing.T) {
	spec := "valkey://" + valkey.Start(t).Addr + "?" + patient
	a := start(t, spec).run(t, pods(0, 1))
	// Sessions from before the start reach the store all the time, as each opens a connection.
	ticket := affinity.Ticket{Pod: a.Members()[0].ID(), Placed: time.Now().UnixMicro()}
	opening, stop := context.WithTimeout(t.Context(), 30*time.Second)
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	clients.Go(func() {
		for ; opening.Err() == nil; time.Sleep(20 * time.Millisecond) {
			r := affinity.Request{Key: affinity.RandomKey(), Mode: affinity.Carried, Ticket: ticket}
			if c, err := a.TryPick(r); err == nil {
				defer a.Hold(r, c.Member, func() {}).Release()
				a.Sweep()
			}
		}
	})
	if start(t, spec); opening.Err() != nil {
		t.Error("the replica started only when the clients had stopped")
	}
}
