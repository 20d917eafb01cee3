package control

import (
	"context"
	"net/http"
	"strings"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/api/drain"
)

// The reasons of a [Location].
const (
	ReasonPin       = "pin"
	ReasonCookie    = "cookie"
	ReasonPlacement = "placement"
)

// maxPlacements bounds the answer for a key that no pool has, when none was named.
const maxPlacements = 20

// where only looks: it makes no pin, and prolongs none.
func (s *Server) where(_ context.Context, q Query) (Locations, error) {
	pools, err := s.pools(q)
	if err != nil {
		return Locations{}, err
	}
	if q.Kind == KindCookie {
		return s.whereCookie(pools, q.Value)
	}
	wanted, err := keys(q)
	if err != nil {
		return Locations{}, err
	}
	found := []Location{}
	for _, pool := range pools {
		for pin := range lookup(pool, wanted) {
			l := locate(pool, pin.Key, affinity.IDOf(pin.Pod), ReasonPin, "the key is pinned to this pod")
			l.Pod, l.Expires = pin.Pod, expiry(pin)
			found = append(found, l)
		}
	}
	if len(found) == 0 {
		for _, pool := range pools[:min(len(pools), maxPlacements)] {
			found = append(found, placement(pool, wanted[0]))
		}
	}
	return Locations{Locations: found}, nil
}

func (s *Server) whereCookie(pools []*affinity.Pool, value string) (Locations, error) {
	if _, after, hasName := strings.Cut(value, "="); hasName {
		value = after
	}
	value, _, _ = strings.Cut(value, ";")
	for _, pool := range pools {
		if session, ok := s.Cookies.Open(pool.Name(), strings.TrimSpace(value)); ok {
			return Locations{Locations: []Location{locate(pool, session.Key, session.Ticket.Pod, ReasonCookie, "the cookie names this pod")}}, nil
		}
	}
	return Locations{}, refuse(http.StatusNotFound,
		"the cookie is not Limpet's for that Service under the present secrets, so it would start a new session; an application's own cookie is a key")
}

func locate(pool *affinity.Pool, key affinity.Key, pod affinity.PodID, reason, why string) Location {
	l := Location{Pool: pool.Name(), Key: key.String(), State: drain.Gone, Reason: reason, Why: why}
	m := pool.Member(pod)
	if m != nil {
		l.Pod, l.State = m.Name(), m.Pod().State.String()
	}
	if m == nil || m.Pod().State == affinity.NotReady {
		l.Why += ", which cannot serve: on-failure decides at the next request"
	}
	return l
}

func placement(pool *affinity.Pool, key affinity.Key) Location {
	m := pool.Place(key)
	switch {
	case m == nil:
		return Location{Pool: pool.Name(), Key: key.String(), Reason: ReasonPlacement, Why: "the key has no pin, and no pod is serving"}
	case pool.Balance() != affinity.Balance{}:
		return locate(pool, key, m.ID(), ReasonPlacement, "the key has no pin; it hashes to this pod, but the pods' sessions at its first request decide")
	default:
		return locate(pool, key, m.ID(), ReasonPlacement, "the key has no pin; its first request would go to this pod")
	}
}
