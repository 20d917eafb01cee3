package forward

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"limpet.dev/limpet/affinity"
)

// forEver is the life of a run's pin: a forward that is idle overnight keeps its pod.
const forEver = 10 * 365 * 24 * time.Hour

// A route is one target's listeners and pods.
type route struct {
	Target
	door       *Door
	pool       *affinity.Pool
	request    affinity.Request
	localPorts []*localPort
	aliases    *aliasTable // instead of localPorts, with EachPod

	picking sync.Mutex // least-conn counts a connection before it picks the next
	turn    int

	mu      sync.Mutex
	records map[*affinity.Member]*record
	worked  map[string]bool // ports on which some pod has answered
	inUse   string          // the sticky pod
	started bool
	held    []string // notices from before that
}

// A record is what a route knows of one life of a pod.
type record struct {
	// These are guarded by route.mu.
	pod    Pod
	worked map[string]bool // ports on which it has answered

	total, talking atomic.Int64 // connections: all so far, and open ones that it has answered
	sent, received atomic.Int64
}

func newRoute(d *Door, target Target) *route {
	r := &route{Target: target, door: d, records: map[*affinity.Member]*record{}, worked: map[string]bool{}}
	r.pool = affinity.NewPool(target.ID, affinity.Options{OnMove: r.moved, Accepts: func(context.Context, *affinity.Pod) bool { return true }})
	switch {
	case d.opts.EachPod:
		r.aliases = &aliasTable{route: r}
		r.request.Mode = affinity.Keyless
	case d.opts.Balance != Sticky:
		r.request.Mode = affinity.Keyless
	case d.opts.Key != "":
		r.request = affinity.Request{Key: affinity.ValueKey([]byte(d.opts.Key)), Timeout: forEver}
	default:
		r.request = affinity.Request{Key: affinity.RandomKey(), Timeout: forEver}
	}
	r.request.OnFailure = affinity.WaitOnFailure // for no time; see awaited
	return r
}

func (r *route) say(format string, args ...any) {
	r.door.console.say("%s: %s", r.Name, fmt.Sprintf(format, args...))
}

func (r *route) problem(kind, format string, args ...any) {
	r.door.console.problem(r.ID+" "+kind, "%s: %s", r.Name, fmt.Sprintf(format, args...))
}

// notice holds its text back while the start may yet fail, with one line.
func (r *route) notice(text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.started {
		r.problem(text, "%s", text)
	} else {
		r.held = append(r.held, text)
	}
}

func (r *route) releaseNotices() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, text := range r.held {
		r.problem(text, "%s", text)
	}
	r.started, r.held = true, nil
}

func (r *route) update(pods []Pod) {
	members := make([]affinity.Pod, len(pods))
	for i, pod := range pods {
		members[i] = pod.Pod
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pool.Update(members)
	r.pool.Sweep()
	for _, pod := range pods {
		r.recordLocked(r.pool.Member(affinity.IDOf(pod.Name))).pod = pod
	}
	for m := range r.records {
		if departed(m) {
			delete(r.records, m)
		}
	}
}

// departed reports whether nothing is left of a member to show.
func departed(m *affinity.Member) bool { return m.Context().Err() != nil && m.Connections() == 0 }

func (r *route) record(m *affinity.Member) *record {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.recordLocked(m)
}

func (r *route) recordLocked(m *affinity.Member) *record {
	if r.records[m] == nil {
		r.records[m] = &record{pod: Pod{Pod: *m.Pod()}, worked: map[string]bool{}}
	}
	return r.records[m]
}

// pods returns the present pods, by name.
func (r *route) pods() []Pod {
	r.mu.Lock()
	defer r.mu.Unlock()
	var pods []Pod
	for _, m := range r.pool.Members() {
		pods = append(pods, r.recordLocked(m).pod)
	}
	return pods
}

// pause waits for news of the pods, for d at most. It reports whether ctx is still live.
func (r *route) pause(ctx context.Context, changed <-chan struct{}, d time.Duration) bool {
	r.Source.Refresh()
	select {
	case <-changed:
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// follow reports each change to the pods.
func (r *route) follow(before []Pod) {
	for {
		changed := r.pool.Changed()
		pods := r.pods()
		for _, old := range before {
			if !slices.ContainsFunc(pods, func(p Pod) bool { return p.Name == old.Name }) {
				r.say("%s is gone", old.Name)
			}
		}
		for _, pod := range pods {
			if !slices.ContainsFunc(before, func(p Pod) bool { return p.Name == pod.Name && p.UID == pod.UID && p.Status == pod.Status }) {
				r.say("%s is %s", pod.Name, pod.Status)
			}
		}
		if before = pods; r.aliases != nil {
			r.aliases.follow(pods)
		}
		select {
		case <-changed:
		case <-r.door.life.Done():
			return
		}
	}
}
