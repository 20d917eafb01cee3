package affinity

import (
	"slices"
	"strings"
	"sync"
)

// A view is a pool's membership at one moment. It never changes.
type view struct {
	version uint64
	members []*Member // by name
	open    []*Member // those that take new sessions
	byID    map[PodID]seat
	stale   chan struct{} // closed when the next view is in place

	index     sync.Once // few pools have per-pod routes
	byLabel   map[string]*Member
	byOrdinal map[string]*Member
}

// A seat holds the state beside the member, whose own may already be the next view's.
type seat struct {
	member *Member
	state  State
}

func newView(version uint64, seats map[PodID]seat) *view {
	v := &view{version: version, byID: seats, stale: make(chan struct{}), members: make([]*Member, 0, len(seats))}
	best := Draining
	for _, s := range seats {
		v.members = append(v.members, s.member)
		best = max(best, s.state)
	}
	slices.SortFunc(v.members, func(a, b *Member) int { return strings.Compare(a.Name(), b.Name()) })
	for _, m := range v.members {
		if seats[m.ID()].state == best {
			v.open = append(v.open, m)
		}
	}
	return v
}

// serving returns the pod's member if it can serve a pinned session, else why not.
func (v *view) serving(id PodID, failed []*Member) (*Member, Cause) {
	switch s, listed := v.byID[id]; {
	case !listed:
		return nil, CauseGone
	case s.state == NotReady:
		return nil, CauseNotReady
	case slices.Contains(failed, s.member):
		return nil, CauseUnreachable
	default:
		return s.member, ""
	}
}

func (v *view) indexed() *view {
	v.index.Do(func() {
		v.byLabel, v.byOrdinal = map[string]*Member{}, map[string]*Member{}
		for _, m := range v.members {
			if host := m.Pod().Hostname; host != "" {
				addUnique(v.byLabel, host, m)
			}
		}
		for _, m := range v.members {
			name := m.Name()[strings.IndexByte(m.Name(), '/')+1:]
			v.byLabel[name] = m
			if i := strings.LastIndexByte(name, '-'); i >= 0 && isNumber(name[i+1:]) {
				addUnique(v.byOrdinal, name[i+1:], m)
			}
		}
	})
	return v
}

// addUnique leaves nil under a label that two pods share: the wrong pod is worse than none.
func addUnique(index map[string]*Member, label string, m *Member) {
	if _, taken := index[label]; taken {
		m = nil
	}
	index[label] = m
}

func isNumber(s string) bool { return s != "" && strings.Trim(s, "0123456789") == "" }
