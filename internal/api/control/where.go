package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/lookup"
	"limpet.dev/limpet/internal/session/journal"
)

const (
	// DefaultLocations is the limit of a look-up that has none.
	DefaultLocations = 20
	// lookUpTimeout allows for a store, other replicas and pods that do not answer.
	lookUpTimeout = 10 * time.Second
	dialsAtOnce   = 32
)

// A rank orders what the doors answer by how surely it is what was asked for. Only the best is shown.
type rank uint8

const (
	rankSession  rank = iota // there is a session, or a cookie of one that has ended
	rankHistory              // the key has no session, but it has moved in that pool
	rankKey                  // a route would take the value for its key
	rankFallback             // so it would, but the value looks like something else
	rankUnkeyed              // the route has no use for the value
	rankNever
)

// A sighting is a door's answer to one reading of the value.
type sighting struct {
	lookup.Answer
	kind Kind
	rank rank
	// ended is the session of a cookie that no route takes any longer.
	ended bool
}

func (s *Server) where(ctx context.Context, q Query) (Locations, error) {
	found, _, err := s.whereWithKeys(ctx, q)
	return found, err
}

func (s *Server) whereWithKeys(ctx context.Context, q Query) (Locations, []affinity.Key, error) {
	if err := checkLimit(q); err != nil {
		return Locations{}, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	all, err := s.sightings(ctx, q)
	if err != nil {
		return Locations{}, nil, err
	}
	// Routes that agree so far share a row, though one may have another port or on-failure.
	var groups [][]sighting
	index := map[verdict]int{}
	for _, found := range all {
		v := s.location(found).verdict()
		if _, ok := index[v]; !ok {
			index[v], groups = len(groups), append(groups, nil)
		}
		groups[index[v]] = append(groups[index[v]], found)
	}
	limit := cmp.Or(q.Limit, DefaultLocations)
	shown := slices.Concat(groups[:min(len(groups), limit)]...)
	var dials errgroup.Group
	dials.SetLimit(dialsAtOnce)
	for i := range shown {
		if dial := shown[i].Dial; dial != nil {
			dials.Go(func() error { shown[i].Answer = dial(ctx); return nil })
		}
	}
	if _ = dials.Wait(); ctx.Err() != nil {
		return Locations{}, nil, errSlow
	}
	found := Locations{Locations: []Location{}}
	clear(index)
	for _, one := range shown {
		if l := s.location(one); index[l.verdict()] == 0 {
			index[l.verdict()], found.Locations = 1, append(found.Locations, l)
		}
	}
	found.Total = len(found.Locations) + max(len(groups)-limit, 0)
	found.Locations = found.Locations[:min(len(found.Locations), limit)]
	return found, keysOf(q, all), nil
}

var errSlow = errors.New("the look-up took too long, waiting for the pin store or for pods; name one Service, or ask again")

// A verdict is what tells one location from another.
type verdict struct {
	pool, key, pod, refusal string
	outcome                 Outcome
}

func (l Location) verdict() verdict {
	v := verdict{l.Pool, l.Key, l.Pod, l.Error, l.Outcome}
	if l.Key == "" {
		v.refusal = l.Why
	}
	return v
}

// sightings asks the doors about each reading of the query's value, and returns the best answers, by pool.
func (s *Server) sightings(ctx context.Context, q Query) ([]sighting, error) {
	pools, err := s.pools(q)
	if err != nil {
		return nil, err
	}
	possible, err := readings(q.Kind, q.Value)
	if err != nil {
		return nil, err
	}
	var all []sighting
	for _, r := range possible {
		r.Pools = func(name string) bool { return named(name, q.Pool) }
		before := len(all)
		for _, door := range s.Doors {
			for _, a := range door.LookUp(ctx, r.Question) {
				if r.kind == KindURL && r.guess && !named(a.Pool, q.Pool) {
					continue
				}
				all = append(all, sighting{Answer: a, kind: r.kind, rank: r.rankOf(a)})
			}
		}
		if r.kind == KindCookie {
			all = append(all, s.endedCookies(pools, r.Cookie, all[before:])...)
		}
	}
	if ctx.Err() != nil {
		return nil, errSlow
	}
	if q.Kind == KindKey {
		all = preferKeys(all)
	}
	all = append(all, unrouted(pools, all, possible[0].kind)...)
	best := s.bestRank(all)
	if first := possible[0]; best >= rankFallback && first.kind == KindCookie && len(ownCookies(first.Cookie)) > 0 && (q.Kind != KindKey || best > rankFallback) {
		return nil, refuse(http.StatusNotFound,
			"the cookie has the form of Limpet's, but is not for that Service under the present secrets, so it would start a new session")
	}
	all = slices.DeleteFunc(all, func(found sighting) bool { return found.rank > min(best, rankUnkeyed) })
	slices.SortStableFunc(all, func(a, b sighting) int {
		order := func(found sighting) int {
			return slices.IndexFunc(possible, func(r reading) bool { return r.kind == found.kind })
		}
		return cmp.Or(cmp.Compare(min(len(a.Sources), 1), min(len(b.Sources), 1)), cmp.Compare(order(a), order(b)), cmp.Compare(a.Pool, b.Pool))
	})
	return all, nil
}

func (r reading) rankOf(a lookup.Answer) rank {
	keyed := a.Key != affinity.Key{}
	switch {
	case a.Pod != 0, keyed && a.Mode == affinity.Carried:
		return rankSession
	case a.Doubtful:
		return rankNever
	case r.guess && !keyed && !a.HostNamed:
		if a.Pool == "" || r.URL.Host == "" {
			return rankNever
		}
		return rankFallback
	case r.kind == KindURL, a.Source != "" && !r.fallback:
		return rankKey
	case a.Source != "":
		return rankFallback
	}
	return rankUnkeyed
}

// bestRank also raises the keys that have moved before, unless there is a session.
func (s *Server) bestRank(all []sighting) rank {
	best := rankNever
	for _, found := range all {
		best = min(best, found.rank)
	}
	if best == rankSession {
		return best
	}
	movedIn := map[affinity.Key]map[string]bool{{}: nil}
	for i, found := range all {
		if _, asked := movedIn[found.Key]; !asked {
			movedIn[found.Key] = map[string]bool{}
			for _, e := range s.Pools.Journal().Query(journal.Filter{Key: found.Key, Limit: DefaultLimit}).Entries {
				movedIn[found.Key][e.Pool] = true
			}
		}
		if movedIn[found.Key][found.Pool] {
			all[i].rank, best = rankHistory, rankHistory
		}
	}
	return best
}

// preferKeys is for a value that was called a key. It is an address only where no route takes it for a key.
func preferKeys(all []sighting) []sighting {
	takes := map[string]bool{}
	for _, found := range all {
		takes[found.Pool] = takes[found.Pool] || found.kind == KindKey && found.rank <= rankKey
	}
	return slices.DeleteFunc(all, func(found sighting) bool { return found.kind == KindClient && takes[found.Pool] })
}

// endedCookies finds Limpet's cookies in which no route has found a session.
func (s *Server) endedCookies(pools []*affinity.Pool, pasted string, answers []sighting) (ended []sighting) {
	for _, value := range ownCookies(pasted) {
		for _, pool := range pools {
			session, ok := s.Cookies.Open(pool.Name(), value)
			if !ok || slices.ContainsFunc(answers, func(a sighting) bool { return a.Pool == pool.Name() && a.rank == rankSession }) {
				continue
			}
			found := sighting{Answer: lookup.Answer{Pool: pool.Name()}, kind: KindCookie}
			for _, a := range answers { // what the request would meet in its place
				if a.Pool == pool.Name() && !found.ended {
					found.Answer, found.ended = a.Answer, issuesCookies(a.Sources)
				}
			}
			if found.rank = rankSession; found.ended {
				found.Key, found.Mode, found.Ticket = session.Key, affinity.Carried, session.Ticket.Pod
			}
			ended = append(ended, found)
		}
	}
	return ended
}

func issuesCookies(sources string) bool {
	return slices.ContainsFunc(strings.Split(sources, ","), func(s string) bool { return s == "cookie" || s == "issued-header" })
}

// unrouted answers for the pools that no door has spoken for.
func unrouted(pools []*affinity.Pool, all []sighting, kind Kind) (rest []sighting) {
	spoken := map[string]bool{}
	for _, found := range all {
		spoken[found.Pool] = spoken[found.Pool] || found.rank != rankNever
	}
	for _, pool := range pools {
		if !spoken[pool.Name()] {
			rest = append(rest, sighting{Answer: lookup.Answer{Pool: pool.Name()}, kind: kind, rank: rankUnkeyed})
		}
	}
	return rest
}

// keysOf returns the keys that the doors have read in a query's value, and then those that it is as it
// stands: a pin or a move may be from a time when the routes were different.
func keysOf(q Query, found []sighting) (keys []affinity.Key) {
	for _, one := range found {
		keys = append(keys, one.Key)
	}
	possible, _ := readings(q.Kind, q.Value) // found shows that it can be read
	for _, r := range possible {
		switch {
		case r.kind == KindKey:
			keys = append(keys, affinity.ValueKey([]byte(r.Value)), affinity.LearnedKey([]byte(r.Value)))
		case r.kind == KindClient && !r.fallback:
			keys = append(keys, affinity.AddrKey(r.Client))
		case r.kind == KindDigest:
			keys = append(keys, r.Digest)
		}
	}
	seen := map[affinity.Key]bool{{}: true}
	return slices.DeleteFunc(keys, func(key affinity.Key) bool {
		defer func() { seen[key] = true }()
		return seen[key]
	})
}

func checkLimit(q Query) error {
	if q.Limit < 0 || q.Limit > MaxLimit {
		return refuse(http.StatusBadRequest, fmt.Sprintf("the limit must be from 1 to %d", MaxLimit))
	}
	return nil
}
