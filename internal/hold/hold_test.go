package hold

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"limpet.dev/limpet/internal/model/held"
)

var (
	start  = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	origin = Origin{ReplicaSet: "app-abc", UID: "set", Hash: "abc"}
	busy   = Load{Sessions: 3, Connections: 2, Known: true}
	quiet  = Load{Known: true, Idle: true, Quiet: true}
)

func poolOf(c Census) *Pool {
	return &Pool{Service: "app", Policy: held.Policy{Cap: 30 * time.Minute, Idle: time.Minute}, Census: c}
}

// serving returns a pod with sessions. It is a StatefulSet's if it has no origin.
func serving(from Origin) Pod {
	return Pod{Name: "app-0", Running: true, Ready: true, Rolling: from, Load: busy}
}

func heldAt(at time.Time, by Request, from Origin) Pod {
	pod := serving(from)
	pod.Mark, _ = Review(by, pod, poolOf(Census{Open: 2}), at)
	return pod
}

func (p Pod) with(edit func(*Pod)) Pod {
	edit(&p)
	return p
}

func TestReview(t *testing.T) {
	pod, two := serving(origin), poolOf(Census{Open: 2})
	unready := func(since time.Duration, load Load) Pod {
		return pod.with(func(p *Pod) { p.Ready, p.Unready, p.Load = false, start.Add(-since), load })
	}
	for name, c := range map[string]struct {
		by      Request
		pod     Pod
		pool    *Pool
		refusal string
		marked  bool
	}{
		"a pod with sessions":     {Deletion, pod, two, "at most for another 30m32s", true},
		"a pod that looks idle":   {Deletion, pod.with(func(p *Pod) { p.Load = Load{Known: true, Idle: true} }), two, "is held", true},
		"no Service asks":         {Deletion, pod, nil, "", false},
		"a bad annotation":        {Deletion, pod, &Pool{}, "", false},
		"a pod that is ending":    {Eviction, pod.with(func(p *Pod) { p.Terminating = true }), two, "", false},
		"a pod that never ran":    {Deletion, Pod{}, two, "", false},
		"a pod never ready":       {Deletion, unready(time.Second, Load{}), two, "", false},
		"one failed probe":        {Deletion, unready(time.Second, Load{Sessions: 1}), two, "is held", true},
		"a pod long broken":       {Deletion, unready(time.Minute, Load{Sessions: 1}), two, "", false},
		"unready with sockets":    {Deletion, unready(time.Hour, busy), two, "is held", true},
		"the last in a drain":     {Eviction, pod, poolOf(Census{Open: 1, Evicting: 1}), "is the last", false},
		"the only one in a drain": {Eviction, pod, poolOf(Census{Open: 1}), "is held", true},
		"asked again":             {Deletion, heldAt(start.Add(-10*time.Minute), Deletion, Origin{}), two, "another 20m32s", true},
		"past the cap":            {Deletion, heldAt(start.Add(-31*time.Minute), Deletion, Origin{}), two, "", true},
		"once it may go":          {Deletion, heldAt(start, Deletion, Origin{}).with(func(p *Pod) { p.Mark.Over = Quiet }), two, "", true},
	} {
		mark, refusal := Review(c.by, c.pod, c.pool, start)
		if mark.Held() != c.marked || (refusal == "") != (c.refusal == "") || !strings.Contains(refusal, c.refusal) {
			t.Errorf("%s: got the mark %+v and the refusal %q", name, mark, refusal)
		}
		if c.pod.Mark.Held() && mark.Span != c.pod.Mark.Span {
			t.Errorf("%s: a second request changed the hold's time", name)
		}
	}
}

func TestWhenAHoldEnds(t *testing.T) {
	detached, kept, evicted := heldAt(start, Deletion, origin), heldAt(start, Deletion, Origin{}), heldAt(start, Eviction, origin)
	loaded := func(p Pod, load Load) Pod { return p.with(func(p *Pod) { p.Load = load }) }
	released := detached.with(func(p *Pod) { p.Mark = p.Mark.Shorten(Released, start.Add(time.Minute)) })
	open := Census{Open: 1}
	for name, c := range map[string]struct {
		pod    Pod
		census Census
		after  time.Duration
		ended  Cause
		remove bool
	}{
		"with sessions":               {detached, open, 29 * time.Minute, "", false},
		"while gateways are silent":   {loaded(detached, Load{Idle: true}), open, time.Minute, "", false},
		"quiet":                       {loaded(detached, quiet), open, time.Second, Quiet, true},
		"quiet, with its controller":  {loaded(kept, quiet), open, time.Second, Quiet, false},
		"while its sessions move":     {detached, open, 30*time.Minute + 20*time.Second, "", false},
		"once they have moved":        {loaded(detached, quiet), open, 30*time.Minute + 20*time.Second, Cap, true},
		"at the deadline":             {loaded(detached, Load{}), open, 31 * time.Minute, Cap, true},
		"released":                    {released, open, 2 * time.Minute, Released, true},
		"failed":                      {detached.with(func(p *Pod) { p.Running = false }), open, time.Second, Quiet, true},
		"before its replacement runs": {loaded(evicted, quiet), Census{Evicting: 1, Replacing: 1}, time.Minute, "", false},
		"with no replacement coming":  {loaded(evicted, quiet), Census{Evicting: 1}, time.Minute, Quiet, true},
		"a drain that was given up":   {heldAt(start, Eviction, Origin{}), open, 3 * time.Minute, Cancelled, false},
	} {
		step := Advance([]Pod{c.pod}, poolOf(c.census), start.Add(c.after))[c.pod.Name]
		if step.Ended != c.ended || step.Remove() != c.remove || step.Mark.Held() == (c.ended == Cancelled) {
			t.Errorf("%s: got %+v", name, step)
		}
	}
}

// The controller stands in for a StatefulSet's: each change of the pod wakes it.
func TestAMarkStaysAsLongAsTheControllerAsks(t *testing.T) {
	const wanted = 10 * time.Minute
	pod, pool, writes := heldAt(start, Deletion, Origin{}), poolOf(Census{Open: 1}), 0
	after := time.Duration(0)
	for ; pod.Mark.Held() && after < 2*wanted; after += time.Second {
		if step := Advance([]Pod{pod}, pool, start.Add(after))[pod.Name]; step.Mark != pod.Mark {
			for mark := step.Mark; mark != pod.Mark; writes++ {
				if pod.Mark = mark; after < wanted {
					mark, _ = Review(Deletion, pod, pool, start.Add(after))
				}
			}
		}
	}
	if after < wanted || after > wanted+30*time.Second || writes > 90 {
		t.Errorf("the mark came off after %v and %d writes", after, writes)
	}
}

func TestTheOldestOfTooManyGoFirst(t *testing.T) {
	var pods []Pod
	for i := range 8 {
		pods = append(pods, heldAt(start.Add(-time.Duration(i)*time.Minute), Deletion, origin).with(func(p *Pod) { p.Name = fmt.Sprint(i) }))
	}
	for limit, stay := range map[int]int{0: 6, 3: 3, 8: 8} { // they began in a pool of two
		pool := poolOf(Census{Open: 1})
		pool.MaxPods = limit
		steps := Advance(pods, pool, start)
		for i, pod := range pods {
			if m := steps[pod.Name].Mark; (m.Shortened == Limit && m.Until.Equal(start)) != (i >= stay) || m.Over != "" {
				t.Errorf("with a limit of %d, the pod held for %d minutes got %+v", limit, i, m)
			}
		}
	}
}

func TestADrainLeavesOnePodOpen(t *testing.T) {
	pods := []Pod{heldAt(start, Eviction, origin), heldAt(start, Eviction, origin).with(func(p *Pod) { p.Name = "app-1" })}
	steps := Advance(pods, poolOf(Count(pods, start)), start.Add(time.Second))
	if !steps["app-0"].Mark.Held() || steps["app-1"] != (Step{Ended: Postponed}) {
		t.Errorf("got %+v", steps)
	}
}

func TestCostsOrderPodsWithFewChanges(t *testing.T) {
	cost, changes := 0, 0
	for i := range 3000 { // it grows to 1000, and wavers by a tenth
		n := min(i, 1000)
		next := Cost(Load{Sessions: n + (i%3-1)*n/10}, cost)
		if next != cost {
			cost, changes = next, changes+1
		}
	}
	if changes > 11 {
		t.Errorf("the cost changed %d times", changes)
	}
	for have := range 12 {
		if few, many := Cost(Load{Sessions: 9}, have), Cost(Load{Sessions: 30}, have); few >= many || few <= 0 {
			t.Errorf("from %d, 9 sessions cost %d and 30 cost %d", have, few, many)
		}
		if got := Cost(Load{Sessions: 30, Idle: true}, have); got != 0 {
			t.Errorf("from %d, idle sessions cost %d", have, got)
		}
	}
}
