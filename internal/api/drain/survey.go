package drain

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/api/replicas"
)

const (
	sessionsPath = "/sessions"
	peerTimeout  = 2 * time.Second
	// maxAnswer has room for about 200,000 pods.
	maxAnswer = 64 << 20
	// settle is how long a request that a pod was given before its mark may take to
	// end, or to count as a connection, which it does after a second.
	settle = 1500 * time.Millisecond
)

// A Survey asks the replicas again and again what their pods carry. It remembers the
// last answer of a replica that has gone, so that Limpet's own rollout makes no pod look quiet.
// Its memory is one [Load] for each pod and replica.
type Survey struct {
	client *replicas.Client
	pod    string // the only one that is asked about, if set

	mu        sync.Mutex
	asked     time.Time
	knownFrom time.Time            // every use since then has been reported
	answers   map[string][]Load    // the last, by replica
	silent    map[string]time.Time // since when, by replica
	past      map[string]Load      // the uses that former replicas reported, by pod, as of asked
	closed    map[string]time.Time // since when no replica has had the pod as ready
}

// NewSurvey returns a survey of all pods.
func NewSurvey() *Survey { return &Survey{client: replicas.NewClient()} }

// A Report is what all replicas said at one time. The zero value finds no pod quiet.
type Report struct {
	// Missing names the replicas whose answers are needed and did not come.
	Missing []string

	whole   bool
	known   int
	loads   map[string]Load
	closing map[string]bool // requests from before the pod's mark may not be counted yet
}

// Load returns what the pod with that namespace/name carries, at all doors of all replicas.
func (r Report) Load(pod string) Load {
	l, listed := r.loads[pod]
	if !listed {
		l = unused(pod, Gone)
	}
	l.KnownSeconds = r.known
	return l
}

// Whole reports whether every replica has answered.
func (r Report) Whole() bool { return r.whole }

// Seen reports whether every replica has answered, and none prefers the pod for new sessions.
func (r Report) Seen(pod string) bool { return r.whole && r.Load(pod).State != affinity.Ready.String() }

// Quiet reports whether the pod is [Report.Seen] and [Load.Empty].
func (r Report) Quiet(pod string, idle time.Duration) bool {
	return r.whole && !r.closing[pod] && r.Load(pod).Empty(idle)
}

// Ask makes one call to each replica. Give it those that start and stop too: one that
// stops keeps its long connections.
func (s *Survey) Ask(ctx context.Context, peers []replicas.Peer) Report {
	s.mu.Lock()
	defer s.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	now := time.Now()
	return s.report(replicas.AskAll(peers, func(p replicas.Peer) ([]Load, error) { return s.ask(ctx, p) }), now)
}

func (s *Survey) ask(ctx context.Context, peer replicas.Peer) (loads []Load, err error) {
	path := sessionsPath
	if s.pod != "" {
		path += "/" + s.pod
	}
	err = s.client.Call(ctx, peer, http.MethodGet, path, nil, func(body io.Reader) error {
		decoder := json.NewDecoder(io.LimitReader(body, maxAnswer))
		for {
			var l Load
			if err := decoder.Decode(&l); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			loads = append(loads, l)
		}
	})
	return loads, err
}

func (s *Survey) report(answers []replicas.Answer[[]Load], now time.Time) Report {
	r := Report{loads: map[string]Load{}, closing: map[string]bool{}}
	heard, silent := map[string][]Load{}, map[string]time.Time{}
	var knownFrom time.Time
	for _, a := range answers {
		if a.Err != nil {
			silent[a.Name] = since(s.silent, a.Name, now)
			// One that is not ready has exited if it refuses, and has lost its node if it stays silent.
			if a.Ready || !errors.Is(a.Err, syscall.ECONNREFUSED) && now.Sub(silent[a.Name]) < patience {
				r.Missing = append(r.Missing, a.Name)
			}
			continue
		}
		heard[a.Name] = a.Value
		for _, l := range a.Value {
			add(r.loads, l)
			if from := now.Add(-time.Duration(l.KnownSeconds) * time.Second); from.After(knownFrom) {
				knownFrom = from
			}
		}
	}
	// A replica that is starting lists no pod yet, which does not mean that all have gone.
	informed := slices.ContainsFunc(answers, func(a replicas.Answer[[]Load]) bool { return a.Err == nil && (a.Ready || len(a.Value) > 0) })
	r.whole = informed && len(r.Missing) == 0
	if now.Sub(s.asked) > patience {
		s.knownFrom = now
	}
	if r.whole && !knownFrom.IsZero() && knownFrom.Before(s.knownFrom) {
		s.knownFrom = knownFrom
	}
	r.known = int(now.Sub(s.knownFrom).Seconds())

	s.remember(heard, r, now)
	closed := map[string]time.Time{}
	for pod, l := range r.loads {
		if past, ok := s.past[pod]; ok {
			r.loads[pod] = l.Merge(past)
		}
		if r.Seen(pod) && l.State != Gone {
			closed[pod] = since(s.closed, pod, now)
			r.closing[pod] = now.Sub(closed[pod]) < settle
		}
	}
	s.asked, s.answers, s.silent, s.closed = now, heard, silent, closed
	return r
}

// remember adds the last uses that were reported by replicas that have now not answered.
func (s *Survey) remember(heard map[string][]Load, r Report, now time.Time) {
	past := map[string]Load{}
	keep := func(l Load) {
		if _, listed := r.loads[l.Pod]; listed || !r.whole {
			add(past, l.uses(now.Sub(s.asked)))
		}
	}
	for _, l := range s.past {
		keep(l)
	}
	for replica, loads := range s.answers {
		if _, ok := heard[replica]; !ok {
			for _, l := range loads {
				keep(l)
			}
		}
	}
	s.past = past
}

func add(loads map[string]Load, l Load) {
	if other, ok := loads[l.Pod]; ok {
		l = l.Merge(other)
	}
	loads[l.Pod] = l
}

func since(times map[string]time.Time, name string, now time.Time) time.Time {
	if t, ok := times[name]; ok {
		return t
	}
	return now
}
