package journal

import (
	"cmp"
	"slices"
	"time"

	"limpet.dev/limpet/affinity"
)

const (
	second = int64(time.Second / time.Microsecond)
	// skew allows for replicas that hear of a pod at different moments.
	skew = 2 * second
	// sameLoss is how far apart two replicas may date one loss.
	sameLoss = 30 * second
	// Connections fail before Kubernetes knows: the kubelet reports a crash within
	// seconds, and a silent node counts as lost after about a minute.
	crashLead, nodeLead = 15 * second, 90 * second
)

// A stage is how far a pod is on its way out of a pool.
type stage uint8

const (
	serving stage = iota
	terminating
	notReady
	gone
)

func stageOf(pod *affinity.Pod) stage {
	switch {
	case pod.State == affinity.NotReady:
		return notReady
	case pod.Terminating:
		return terminating
	default:
		return serving
	}
}

type podChange struct {
	time     int64
	pool     string
	pod      *affinity.Pod
	stage    stage
	sessions int
}

// Before returns a function that tells the journal what has changed in the pool since
// this call. With losses false it tells only of pods that serve again.
func (j *Journal) Before(pool *affinity.Pool, losses bool) (after func()) {
	members := pool.Members()
	type listed struct {
		pod      *affinity.Pod
		sessions int
	}
	was := make([]listed, len(members))
	for i, m := range members {
		was[i] = listed{m.Pod(), m.Sessions()}
	}
	now := time.Now().UnixMicro()
	return func() {
		var changes []podChange
		note := func(pod *affinity.Pod, to stage, sessions int) {
			if losses || to == serving {
				changes = append(changes, podChange{now, pool.Name(), pod, to, sessions})
			}
		}
		for _, m := range pool.Members() { // both are sorted by name
			pod := m.Pod()
			for ; len(was) > 0 && (was[0].pod.Name < pod.Name || was[0].pod.Name == pod.Name && was[0].pod.UID != pod.UID); was = was[1:] {
				note(was[0].pod, gone, was[0].sessions)
			}
			switch stays := len(was) > 0 && was[0].pod.Name == pod.Name; {
			case stays:
				if stageOf(was[0].pod) != stageOf(pod) {
					note(pod, stageOf(pod), was[0].sessions)
				}
				was = was[1:]
			case stageOf(pod) == serving:
				note(pod, serving, 0)
			}
		}
		for _, left := range was {
			note(left.pod, gone, left.sessions)
		}
		j.queue.mu.Lock()
		j.queue.pods = append(j.queue.pods, changes...)
		j.queue.mu.Unlock()
		if slices.ContainsFunc(changes, func(c podChange) bool { return c.stage != serving }) {
			select {
			case j.stopped <- struct{}{}:
			default:
			}
		}
	}
}

// A lossState is a loss as it is stored. Replicas each see a part, and join what they read.
type lossState struct {
	Pod string `json:"pod"`
	UID string `json:"uid,omitempty"`
	// Began is when the pod stopped serving or began to terminate. Stopped is zero while it
	// still serves, and Back until a pod of its name serves again.
	Began    int64 `json:"began"`
	Stopped  int64 `json:"stopped,omitempty"`
	Back     int64 `json:"back,omitempty"`
	Gone     bool  `json:"gone,omitempty"`
	Sessions int   `json:"sessions,omitempty"`
	Evidence
}

type loss struct {
	lossState
	history *history
	saved   bool
	places  []uint64
	// watch is set if this replica saw the loss itself.
	watch *watch
}

// join gives the same result in any order.
func (s lossState) join(t lossState) lossState {
	s.Began, s.Back, s.Gone, s.Sessions = min(s.Began, t.Began), max(s.Back, t.Back), s.Gone || t.Gone, max(s.Sessions, t.Sessions)
	s.Stopped = min(cmp.Or(s.Stopped, t.Stopped), cmp.Or(t.Stopped, s.Stopped))
	if cmp.Or(cmp.Compare(t.Cause.rank(), s.Cause.rank()), cmp.Compare(t.Episode, s.Episode), cmp.Compare(t.Cause, s.Cause), cmp.Compare(t.Detail, s.Detail)) > 0 {
		s.Evidence = t.Evidence
	}
	return s
}

func (s lossState) same(t lossState) bool {
	return s.UID == t.UID && abs(s.Began-t.Began) <= sameLoss && (s.Back == 0 || t.Began <= s.Back) && (t.Back == 0 || s.Began <= t.Back)
}

// explains reports whether a move with that trigger and time follows from the loss.
func (s lossState) explains(trigger affinity.Cause, at int64) bool {
	lead := skew
	switch {
	case trigger == affinity.CauseGone && !s.Gone: // it has left unseen, and perhaps for another cause
		return false
	case trigger != affinity.CauseUnreachable:
	case s.Cause == Unknown || s.Cause == NotReady:
		return false
	case s.Cause == Crash || s.Cause == OutOfMemory:
		lead = crashLead
	case s.Cause == NodeLost:
		lead = nodeLead
	}
	return at >= s.Began-lead && (s.Back == 0 || at <= s.Back || trigger != affinity.CauseUnreachable && at <= s.Back+skew)
}

func (h *history) openLoss(pod affinity.PodID, uid string) *loss {
	for _, l := range slices.Backward(h.losses[pod]) {
		if l.Back == 0 && l.UID == uid {
			return l
		}
	}
	return nil
}

// isLost reports whether any pod of that name has stopped, and none has served since.
func (h *history) isLost(pod affinity.PodID) bool {
	return slices.ContainsFunc(h.losses[pod], func(l *loss) bool { return l.Back == 0 })
}

func (j *Journal) addLoss(h *history, s lossState) *loss {
	l, id := &loss{lossState: s, history: h}, affinity.IDOf(s.Pod)
	h.losses[id], j.grown = append(h.losses[id], l), true
	return l
}

// amend joins what edit makes of the loss's state to that state.
func (j *Journal) amend(l *loss, edit func(*lossState)) {
	next := l.lossState
	edit(&next)
	if next = l.join(next); next != l.lossState {
		l.lossState, l.saved = next, false
		j.changed(l.history)
	}
}

func (j *Journal) notePod(c podChange) {
	id := affinity.IDOf(c.pod.Name)
	if c.stage == serving {
		if h := j.pools[c.pool]; h != nil {
			for _, l := range h.losses[id] {
				j.amend(l, func(s *lossState) { s.Back = cmp.Or(s.Back, max(c.time, s.Began)) })
			}
		}
		return
	}
	h := j.history(c.pool)
	l, first := h.openLoss(id, c.pod.UID), c.stage != gone || c.pod.State != affinity.NotReady
	if l == nil && !first && (c.sessions == 0 || h.isLost(id)) {
		return // it may never have served
	}
	if l == nil {
		l, first = j.addLoss(h, lossState{Pod: c.pod.Name, UID: c.pod.UID, Began: c.time, Evidence: Evidence{Cause: Unknown}}), true
		j.changed(h)
	}
	if first && l.watch == nil && (l.Stopped == 0 || c.time-l.Stopped < sameLoss) {
		l.watch = &watch{since: c.time}
		j.watching = append(j.watching, l)
	}
	if w := l.watch; w != nil && w.stopped == 0 && c.stage != terminating {
		w.stopped, w.sessions = c.time, c.sessions
	}
	j.amend(l, func(s *lossState) {
		if s.Gone = c.stage == gone; c.stage != terminating {
			s.Stopped, s.Sessions = c.time, c.sessions
		}
		switch {
		case c.pod.Terminating && c.time-s.Began < evidenceWait:
			s.Evidence = Evidence{Cause: Deleted}
		case c.stage == notReady:
			s.Evidence = Evidence{Cause: NotReady}
		case c.stage == gone:
			s.Evidence = Evidence{Cause: Unknown, Detail: "it left the Service's endpoints"}
		}
	})
}

func (l *loss) public() Loss {
	return Loss{Time: time.UnixMicro(l.Stopped), Pool: l.history.pool, Pod: l.Pod, Cause: l.Cause, Detail: l.Detail, Sessions: l.Sessions, Episode: l.Episode}
}

// Losses returns the pods that stopped serving a pool, or any pool if it is empty, newest first.
func (j *Journal) Losses(pool string) (losses []Loss) {
	j.take()
	j.mu.RLock()
	defer j.mu.RUnlock()
	oldest := time.Now().Add(-j.opts.Age).UnixMicro()
	for h := range j.histories(pool) {
		for _, l := range h.allLosses() {
			if l.Stopped != 0 && l.Stopped >= oldest {
				losses = append(losses, l.public())
			}
		}
	}
	slices.SortFunc(losses, func(a, b Loss) int {
		return cmp.Or(b.Time.Compare(a.Time), cmp.Compare(a.Pool, b.Pool), cmp.Compare(a.Pod, b.Pod))
	})
	return losses
}

func (h *history) allLosses() (all []*loss) {
	for _, of := range h.losses {
		all = append(all, of...)
	}
	return all
}
