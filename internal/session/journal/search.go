package journal

import (
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"limpet.dev/limpet/affinity"
)

// Query returns a page of the moves that the filter selects. It never waits for the store.
func (j *Journal) Query(f Filter) Page {
	j.take()
	if oldest := time.Now().Add(-j.opts.Age); f.Since.Before(oldest) {
		f.Since = oldest
	}
	s := search{
		Filter: f, text: strings.ToLower(f.Text), mentioning: map[string]bool{}, ends: map[end]Entry{},
		page: Page{Causes: map[Cause]int{}, Shared: j.opts.Store != nil && j.opts.Store.Shared()},
	}
	j.mu.RLock()
	for h := range j.histories(f.Pool) {
		s.visit(h)
	}
	j.mu.RUnlock()
	for _, e := range s.ends {
		s.consider(e)
	}
	s.narrow()
	s.page.cut(f.limit(), s.floor != Cursor{})
	return s.page
}

// histories yields the pool's, or all if it is empty.
func (j *Journal) histories(pool string) iter.Seq[*history] {
	if pool == "" {
		return maps.Values(j.pools)
	}
	return func(yield func(*history) bool) {
		if h := j.pools[pool]; h != nil {
			yield(h)
		}
	}
}

// A search is a query under way. It holds at most twice the entries of a page.
type search struct {
	Filter
	text       string          // in lower case
	mentioning map[string]bool // whether each string that was met has the text
	ends       map[end]Entry
	page       Page
	floor      Cursor // the newest entry that is known to be beyond the page
}

// An end names a session that ended with its pod. Each request that still brings the
// session's cookie reports that again, at any replica.
type end struct {
	pool string
	key  affinity.Key
	from affinity.PodID
}

func (s *search) visit(h *history) {
	for of, t := range h.tallies {
		if begins := time.UnixMicro(of.hour * hour); begins.Add(time.Hour).After(s.Since) && (s.Until.IsZero() || begins.Before(s.Until)) {
			s.page.Omitted += max(t.made-t.kept, 0)
		}
	}
	for _, b := range slices.Backward(h.batches) {
		for _, m := range slices.Backward(b.moves) {
			at := time.UnixMicro(m.time)
			if !s.covers(at) || s.Key != (affinity.Key{}) && !s.Key.SameSession(m.key) {
				continue
			}
			p := h.explain(m.path.Value(), m.time)
			e := Entry{Time: at, Pool: h.pool, Key: m.key, From: p.From, To: p.To, Replica: b.replica.Value(), Cause: p.Cause, Detail: p.Detail, Trigger: p.Trigger}
			if p.To != "" || p.Trigger != affinity.CauseGone {
				s.consider(e)
			} else if first, ok := s.ends[end{h.pool, m.key, p.FromID}]; !ok || at.Before(first.Time) {
				s.ends[end{h.pool, m.key, p.FromID}] = e
			}
		}
	}
}

func (s *search) consider(e Entry) {
	if s.Cause != "" && s.Cause != e.Cause || s.Pod != "" && !isPod(e.From, s.Pod) && !isPod(e.To, s.Pod) || s.text != "" && !s.mentions(e) {
		return
	}
	s.page.Total++
	s.page.Causes[e.Cause]++
	if at := e.cursor(); s.After != (Cursor{}) && at.compare(s.After) >= 0 || at.compare(s.floor) <= 0 {
		return
	}
	if s.page.Entries = append(s.page.Entries, e); len(s.page.Entries)/2 > s.limit() {
		s.narrow()
	}
}

func (s *search) narrow() {
	slices.SortFunc(s.page.Entries, newestFirst)
	if limit := s.limit(); len(s.page.Entries) > limit {
		s.floor, s.page.Entries = s.page.Entries[limit].cursor(), s.page.Entries[:limit]
	}
}

func isPod(pod, given string) bool {
	_, name, _ := strings.Cut(pod, "/")
	return given == pod || given == name
}

func (s *search) mentions(e Entry) bool {
	for _, field := range [...]string{e.Pool, e.From, e.To, e.Replica, string(e.Cause), e.Detail} {
		has, known := s.mentioning[field]
		if !known {
			has = strings.Contains(strings.ToLower(field), s.text)
			s.mentioning[field] = has
		}
		if has {
			return true
		}
	}
	return strings.Contains(e.Key.String(), s.text)
}
