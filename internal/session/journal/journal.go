// Package journal keeps the moves of sessions, with their causes.
package journal

import (
	"slices"
	"sync"
	"time"

	"limpet.dev/limpet/affinity"
)

const keptMoves = 10_000

// A Journal holds moves. It is safe for concurrent use, and a query never waits for the store.
type Journal struct {
	replica string
	mu      sync.Mutex
	entries []Entry // oldest first
	omitted map[string]int
	losses  []Loss
}

// New returns an empty journal.
func New(replica string) *Journal { return &Journal{replica: replica, omitted: map[string]int{}} }

// Record takes a move that this replica has made. It never blocks.
func (j *Journal) Record(m affinity.Move) {
	e := Entry{Time: time.UnixMicro(time.Now().UnixMicro()), Pool: m.Pool, Key: m.Key, From: m.From, To: m.To, Replica: j.replica, Trigger: m.Cause}
	switch m.Cause {
	case affinity.CauseOperator:
		e.Cause = Operator
	case affinity.CauseReplay, affinity.CauseClaim:
		e.Cause = Application
	case affinity.CauseUnreachable:
		e.Cause = Refused
	case affinity.CauseHoldCap:
		e.Cause = HoldCap
	case affinity.CauseConflict:
		e.Cause = Conflict
	default:
		e.Cause = Unknown
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.entries = append(j.entries, e); len(j.entries) > keptMoves {
		j.omitted[j.entries[0].Pool]++
		j.entries = j.entries[1:]
	}
}

// Query returns a page of the moves that the filter selects.
func (j *Journal) Query(f Filter) Page {
	j.mu.Lock()
	defer j.mu.Unlock()
	page := Page{Causes: map[Cause]int{}}
	for _, e := range j.entries {
		if f.selects(e) {
			page.Total++
			if page.Causes[e.Cause]++; f.After == (Cursor{}) || e.cursor().compare(f.After) < 0 {
				page.Entries = append(page.Entries, e)
			}
		}
	}
	for pool, n := range j.omitted {
		if f.Pool == "" || f.Pool == pool {
			page.Omitted += n
		}
	}
	slices.SortFunc(page.Entries, newestFirst)
	page.cut(f.limit(), false)
	return page
}

// Losses returns the pods that stopped serving a pool, or any pool if it is empty, newest first.
func (j *Journal) Losses(pool string) []Loss {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(j.losses), func(l Loss) bool { return pool != "" && l.Pool != pool })
}
