package journal

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"limpet.dev/limpet/affinity"
)

// DefaultLimit is the limit of a [Filter] that has none.
const DefaultLimit = 100

// A Filter selects moves. A field that is zero selects all.
type Filter struct {
	// Pool is a pool's name.
	Pool string
	// Pod is the pod that was left or reached, as namespace/name or as its name alone.
	Pod   string
	Key   affinity.Key
	Cause Cause
	// Text must occur in the pool, a pod, the key's digest, the replica, the cause or the detail, in any case.
	Text string
	// Since is inclusive, and Until is not.
	Since, Until time.Time
	// Limit bounds the entries of a page. If it is negative, the page has only its counts.
	Limit int
	// After is the Next of the page before.
	After Cursor
}

// A Page is part of the moves that a filter selects.
type Page struct {
	// Entries has the newest first.
	Entries []Entry
	// Total counts the selected moves on all pages, and Causes counts them by cause.
	Total  int
	Causes map[Cause]int
	// Omitted counts moves that the journal had no room for. It goes by the filter's pool
	// and times alone, since nothing else is known of them.
	Omitted int
	// Next is zero on the last page.
	Next Cursor
	// Shared is set if the journal has the moves of all replicas.
	Shared bool
}

// A Cursor is a place in the order of moves. It is the same at every replica.
type Cursor struct {
	micros int64
	key    affinity.Key
}

func (e Entry) cursor() Cursor { return Cursor{e.Time.UnixMicro(), e.Key} }

func (c Cursor) compare(d Cursor) int {
	return cmp.Or(cmp.Compare(c.micros, d.micros), bytes.Compare(c.key[:], d.key[:]))
}

// String is empty for the zero cursor.
func (c Cursor) String() string {
	if c == (Cursor{}) {
		return ""
	}
	return strconv.FormatInt(c.micros, 10) + "-" + c.key.String()
}

// ParseCursor reads what [Cursor.String] writes.
func ParseCursor(s string) (Cursor, error) {
	if s == "" {
		return Cursor{}, nil
	}
	digits, digest, _ := strings.Cut(s, "-")
	micros, timeErr := strconv.ParseUint(digits, 10, 63)
	key, keyErr := affinity.ParseKey(digest)
	if timeErr != nil || keyErr != nil {
		return Cursor{}, fmt.Errorf("%.60q is not a place in the journal: give the value of next from the page before", s)
	}
	return Cursor{int64(micros), key}, nil
}

func (f Filter) limit() int { return max(cmp.Or(f.Limit, DefaultLimit), 0) }

func (f Filter) covers(t time.Time) bool {
	return !t.Before(f.Since) && (f.Until.IsZero() || t.Before(f.Until))
}

// Merge makes one page of the pages that several replicas gave for the filter.
func Merge(f Filter, pages ...Page) Page {
	merged := Page{Causes: map[Cause]int{}, Shared: len(pages) > 0}
	var fullest Page // of the shared ones, which are copies of one journal
	var more bool
	for _, p := range pages {
		merged.Entries = append(merged.Entries, p.Entries...)
		merged.Shared, more = merged.Shared && p.Shared, more || p.Next != Cursor{}
		if !p.Shared {
			merged.count(p)
		} else if p.Total+p.Omitted >= fullest.Total+fullest.Omitted {
			fullest = p
		}
	}
	merged.count(fullest)
	slices.SortFunc(merged.Entries, newestFirst)
	merged.Entries = slices.CompactFunc(merged.Entries, func(a, b Entry) bool { return newestFirst(a, b) == 0 })
	merged.Total = max(merged.Total, len(merged.Entries))
	merged.cut(f.limit(), more)
	return merged
}

func newestFirst(a, b Entry) int {
	return cmp.Or(b.cursor().compare(a.cursor()), cmp.Compare(a.Pool, b.Pool), cmp.Compare(a.Replica, b.Replica))
}

func (p *Page) count(other Page) {
	p.Total, p.Omitted = p.Total+other.Total, p.Omitted+other.Omitted
	for cause, n := range other.Causes {
		p.Causes[cause] += n
	}
}

// cut ends the page at the limit. more says that entries follow those that it has.
func (p *Page) cut(limit int, more bool) {
	more = more || len(p.Entries) > limit
	if p.Entries = p.Entries[:min(len(p.Entries), limit)]; more && len(p.Entries) > 0 {
		p.Next = p.Entries[len(p.Entries)-1].cursor()
	}
}
