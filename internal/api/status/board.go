package status

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

const (
	// Reports are used for freshFor, however many browsers ask.
	freshFor = time.Second
	// A replica that hangs must not slow the page, so reports younger than usableFor
	// are shown if the next take longer than patience.
	usableFor = 3 * AskTimeout
	patience  = time.Second
	// AskTimeout is how long a replica has for an answer.
	AskTimeout = 5 * time.Second
)

// A Replica is one that a [Board] asks.
type Replica[S Source] struct {
	Identity
	Source S
}

// An Identity is what is known of a replica without asking it.
type Identity struct {
	Name string `json:"name"`
	// Phase is Kubernetes' word for a pod that is not simply ready.
	Phase string `json:"phase,omitempty"`
	// Restarts is Kubernetes' count, and LastExit its reason for the latest.
	Restarts int    `json:"restarts,omitempty"`
	LastExit string `json:"lastExit,omitempty"`
}

// A ReplicaRow has either the replica's answer, or why there was none.
type ReplicaRow struct {
	Identity
	Error       string    `json:"error,omitempty"`
	Started     time.Time `json:"started,omitzero"`
	Store       Store     `json:"store,omitzero"`
	Connections int       `json:"connections"`
}

// A Board answers browsers. It asks the replicas only while one does.
type Board[S Source] struct {
	// Find returns the replicas of the moment. If it fails, those from before are asked.
	Find func(context.Context) ([]Replica[S], error)
	// Whole says that Find looks for all the replicas of an installation.
	Whole bool

	flight singleflight.Group
	mu     sync.Mutex
	last   *survey[S]
}

// A survey is the outcome of asking each replica once. It never changes.
type survey[S Source] struct {
	installation
	taken, time time.Time // by our clock, and by the replicas'
	found       []Replica[S]
	findError   string
	rows        []ReplicaRow
	answered    []S
}

// View returns what a browser asks for.
func (b *Board[S]) View(ctx context.Context, r Request) View {
	s := b.current(ctx)
	v := s.view(r)
	v.Time, v.Whole, v.Replicas, v.FindError = s.time, b.Whole, s.rows, s.findError
	if v.Service == nil {
		return v
	}
	span := spanUntil(s.time, cmp.Or(r.Seconds, s.usualSeconds()))
	span.Service = r.Service
	for _, pod := range v.Pods.Rows {
		span.Pods = append(span.Pods, pod.Name)
	}
	answers, errs := askAll(ctx, len(s.answered), func(ctx context.Context, i int) (History, error) { return s.answered[i].History(ctx, span) })
	if slices.Contains(errs, nil) {
		v.History = new(mergeHistories(span, slices.DeleteFunc(answers, func(h History) bool { return h.Since.IsZero() })))
	}
	return v
}

// usualSeconds is an hour, or less while the history is shorter.
func (s *survey[S]) usualSeconds() int {
	for _, seconds := range []int{2 * 60, 10 * 60} {
		older := func(r ReplicaRow) bool { return r.Error == "" && s.time.Sub(r.Started).Seconds() > float64(seconds) }
		if !slices.ContainsFunc(s.rows, older) {
			return seconds
		}
	}
	return 60 * 60
}

// Answering returns the replicas that answered when they were last asked.
func (b *Board[S]) Answering(ctx context.Context) []S { return b.current(ctx).answered }

func (b *Board[S]) current(ctx context.Context) *survey[S] {
	b.mu.Lock()
	last := b.last
	b.mu.Unlock()
	if last != nil && time.Since(last.taken) < freshFor {
		return last
	}
	// The survey serves other requests too. Its timeouts end it.
	next := b.flight.DoChan("", func() (any, error) { return b.survey(context.WithoutCancel(ctx), last), nil })
	var impatient <-chan time.Time
	if last != nil && time.Since(last.taken) < usableFor {
		impatient = time.After(patience)
	}
	select {
	case result := <-next:
		return result.Val.(*survey[S])
	case <-impatient:
		return last
	}
}

func (b *Board[S]) survey(ctx context.Context, last *survey[S]) *survey[S] {
	s := &survey[S]{rows: []ReplicaRow{}}
	finding, cancel := context.WithTimeout(ctx, AskTimeout)
	defer cancel()
	var err error
	if s.found, err = b.Find(finding); err != nil {
		if s.findError = err.Error(); last != nil {
			s.found = last.found
		}
	}
	reports, errs := askAll(ctx, len(s.found), func(ctx context.Context, i int) (Report, error) { return s.found[i].Source.Report(ctx) })
	for i, replica := range s.found {
		if s.rows = append(s.rows, rowOf(replica.Identity, reports[i], errs[i])); errs[i] == nil {
			s.answered = append(s.answered, replica.Source)
		}
		if reports[i].Time.After(s.time) {
			s.time = reports[i].Time
		}
	}
	if s.installation, s.taken = mergeReports(reports), time.Now(); s.time.IsZero() {
		s.time = s.taken.UTC()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.last = s
	return s
}

func rowOf(who Identity, r Report, err error) ReplicaRow {
	row := ReplicaRow{Identity: who, Started: r.Started, Store: r.Store}
	if errors.Is(err, context.DeadlineExceeded) {
		row.Error = "it gave no answer in " + AskTimeout.String()
	} else if err != nil {
		row.Error = err.Error()
	}
	for _, s := range r.Services {
		for _, pod := range s.Pods {
			row.Connections += pod.Connections
		}
	}
	return row
}

// askAll makes n calls at once. The answer of one that fails is zero.
func askAll[T Report | History](ctx context.Context, n int, ask func(context.Context, int) (T, error)) ([]T, []error) {
	ctx, cancel := context.WithTimeout(ctx, AskTimeout)
	defer cancel()
	answers, errs := make([]T, n), make([]error, n)
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() {
			var answer T
			if answer, errs[i] = ask(ctx, i); errs[i] == nil {
				answers[i] = answer
			}
		})
	}
	calls.Wait()
	return answers, errs
}
