package affinity

import (
	"slices"
	"strings"
	"sync"
	"time"
)

// A view is a pool's membership at one moment. It never changes.
type view struct {
	version    uint64
	members    []*Member     // by name
	open       []*Member     // those that take new sessions
	openFolded []uint64      // their IDs, as score needs them
	openSince  time.Duration // when the pool last went from no open member to some; zero while it has none
	leaving    []*Member     // those with a Leave, while others take new sessions
	byID       map[PodID]listing
	stale      chan struct{} // closed when the next view is in place

	indexLabels, indexOrdinals sync.Once // few pools have per-pod routes
	byLabel, byOrdinal         map[string]*Member
}

// A listing holds the state beside the member, whose own may already be the next view's.
type listing struct {
	member *Member
	state  State
	since  time.Duration // on the pool's clock
}

// newView keeps members, which has the member of each listing.
func newView(version uint64, members []*Member, listings map[PodID]listing) *view {
	v := &view{version: version, members: members, byID: listings, stale: make(chan struct{})}
	slices.SortFunc(members, func(a, b *Member) int { return strings.Compare(a.Name(), b.Name()) }) // linear if they came sorted
	v.setOpen()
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

// labelled indexes only the labels that the sorted names do not give, which are none in most pools.
func (v *view) labelled(label string) *Member {
	if len(v.members) == 0 {
		return nil
	}
	namespace := v.members[len(v.members)-1].namespace()
	if i, found := slices.BinarySearchFunc(v.members, label, func(m *Member, label string) int {
		if short, inside := strings.CutPrefix(m.Name(), namespace); inside {
			return strings.Compare(short, label)
		}
		return -1
	}); found && v.members[i].shortName() == label {
		return v.members[i]
	}
	v.indexLabels.Do(func() {
		v.byLabel = map[string]*Member{}
		for _, m := range v.members {
			if host := m.Pod().Hostname; host != "" && host != m.shortName() {
				addUnique(v.byLabel, host, m)
			}
		}
		for _, m := range v.members {
			if m.namespace() != namespace {
				v.byLabel[m.shortName()] = m
			}
		}
	})
	return v.byLabel[label]
}

func (v *view) numbered(digits string) *Member {
	v.indexOrdinals.Do(func() {
		v.byOrdinal = make(map[string]*Member, len(v.members))
		for _, m := range v.members {
			name := m.shortName()
			if i := strings.LastIndexByte(name, '-'); i >= 0 && isNumber(name[i+1:]) {
				addUnique(v.byOrdinal, name[i+1:], m)
			}
		}
	})
	return v.byOrdinal[digits]
}

// namespace includes the slash.
func (m *Member) namespace() string { return m.Name()[:strings.IndexByte(m.Name(), '/')+1] }

func (m *Member) shortName() string { return m.Name()[len(m.namespace()):] }

// addUnique leaves nil under a label that two pods share: the wrong pod is worse than none.
func addUnique(index map[string]*Member, label string, m *Member) {
	if _, taken := index[label]; taken {
		m = nil
	}
	index[label] = m
}

func isNumber(s string) bool { return s != "" && strings.Trim(s, "0123456789") == "" }
