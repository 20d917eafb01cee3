package status

import (
	"context"
	"slices"
	"sync"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/session/journal"
	"limpet.dev/limpet/internal/session/pools"
)

const (
	sampleEvery = 2 * time.Second
	// keepFor is how long a removed pod is remembered, and the longest [Span].
	keepFor = 24 * time.Hour
	// The tracks share maxPoints evenly, but none gets more than pointsOfATrack.
	maxTracks      = 20_000
	maxPoints      = 256 << 10
	pointsOfATrack = 1024
)

// A Recorder watches the pools of this process. Its history has at most maxPoints of 12 bytes, and only
// pods that have had a session or a hold. It ends with the process, unlike the journal.
type Recorder struct {
	pools   *pools.Registry
	started time.Time

	mu     sync.Mutex
	tracks map[string]map[string]*track // by pool and pod
	count  int
	round  uint32
	latest uint32 // the time of that round, which never goes back
}

// NewRecorder returns a recorder without history. [Recorder.Run] makes that.
func NewRecorder(registry *pools.Registry) *Recorder {
	return &Recorder{pools: registry, started: time.Now().UTC(), tracks: map[string]map[string]*track{}}
}

// Run samples the pools until ctx ends.
func (r *Recorder) Run(ctx context.Context) {
	ticker := time.NewTicker(sampleEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			r.sample(time.Now(), r.pools.InUse())
		case <-ctx.Done():
			return
		}
	}
}

func (r *Recorder) sample(at time.Time, inUse []*affinity.Pool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.round, r.latest = r.round+1, max(r.latest, uint32(at.Unix()))
	limit := min(maxPoints/max(r.count, 1), pointsOfATrack)
	var pods []Pod
	for _, pool := range inUse {
		pods = appendPods(pods[:0], pool)
		for _, pod := range pods {
			if t := r.track(pool.Name(), pod); t != nil {
				t.seen = r.round
				t.note(r.latest, pod.Sessions, pod.Condition, limit)
			}
		}
	}
	r.forget(limit)
}

// track returns nil for a pod that has nothing to show yet, or for which there is no room.
func (r *Recorder) track(pool string, pod Pod) *track {
	t := r.tracks[pool][pod.Name]
	if t == nil && r.count < maxTracks && (pod.Sessions > 0 || !pod.HeldUntil.IsZero()) {
		if r.tracks[pool] == nil {
			r.tracks[pool] = map[string]*track{}
		}
		t = &track{}
		r.tracks[pool][pod.Name] = t
		r.count++
	}
	return t
}

// forget ends the tracks of pods that this round has not seen, and drops the old ones.
// When room is short, that is the older half.
func (r *Recorder) forget(limit int) {
	var removals []uint32
	for _, tracks := range r.tracks {
		for _, t := range tracks {
			if t.seen != r.round {
				t.note(r.latest, 0, Removed, limit)
				removals = append(removals, t.removed)
			}
		}
	}
	slices.Sort(removals)
	until := r.latest - uint32(keepFor.Seconds())
	if r.count == maxTracks && len(removals) > 0 {
		until = max(until, removals[len(removals)/2])
	}
	if len(removals) == 0 || removals[0] > until {
		return
	}
	for pool, tracks := range r.tracks {
		for pod, t := range tracks {
			if t.seen != r.round && t.removed <= until {
				delete(tracks, pod)
				r.count--
			}
		}
		if len(tracks) == 0 {
			delete(r.tracks, pool)
		}
	}
}

// Report returns the replica's state now, with the parts that the caller knows.
func (r *Recorder) Report(store Store, findings []finding.Finding) Report {
	report := Report{Time: time.Now().UTC(), Started: r.started, Store: store, Findings: findings}
	losses := map[[2]string]*Loss{}
	for _, l := range slices.Backward(r.pools.Journal().Losses("")) {
		loss := &Loss{Time: l.Time.UTC(), Sessions: l.Sessions}
		if l.Cause != journal.Unknown {
			loss.Because = l.Cause.Explain()
		}
		losses[[2]string{l.Pool, l.Pod}] = loss
	}
	for _, pool := range r.pools.InUse() {
		pods := r.withRemoved(pool.Name(), appendPods(nil, pool))
		for i, pod := range pods {
			if l := losses[[2]string{pool.Name(), pod.Name}]; l != nil && (pod.Condition == Removed || pod.Condition == NotReady) {
				pods[i].Loss = l
			}
		}
		report.Services = append(report.Services, Service{pool.Name(), pool.Stats().Waiting, pods})
	}
	return report
}

// withRemoved adds the pods that only the history still has, and says when each removed one went.
func (r *Recorder) withRemoved(pool string, pods []Pod) []Pod {
	r.mu.Lock()
	defer r.mu.Unlock()
	tracks := r.tracks[pool]
	if len(tracks) == 0 {
		return pods
	}
	present := make(map[string]bool, len(pods))
	for _, pod := range pods {
		present[pod.Name] = true
	}
	for name := range tracks {
		if !present[name] {
			pods = append(pods, Pod{Name: name, Condition: Removed})
		}
	}
	for i, pod := range pods {
		// A track that begins with the removal does not know when that was.
		if t := tracks[pod.Name]; t != nil && pod.Condition == Removed && t.removed > t.points[0].at {
			pods[i].Loss = &Loss{Time: time.Unix(int64(t.removed), 0).UTC(), Sessions: int(t.had)}
		}
	}
	return pods
}
