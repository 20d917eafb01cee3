package control

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/api/drain"
)

// The reasons of a [Location].
const (
	ReasonPin       = "pin"
	ReasonCookie    = "cookie"
	ReasonPlacement = "placement"
)

// location puts a door's answer into words.
func (s *Server) location(a sighting) Location {
	l := Location{Pool: a.Pool, Kind: a.kind, Source: a.Source, Door: a.Door, Route: a.Route}
	pool := s.Pools.Find(a.Pool)
	if pool == nil {
		pool = affinity.NewPool(a.Pool, affinity.Options{})
	}
	if a.Key != (affinity.Key{}) {
		l.Key, l.Reason = a.Key.String(), ReasonPlacement
	}
	switch {
	case l.Key != "" && a.Mode == affinity.Carried:
		l.Reason = ReasonCookie
	case l.Key != "" && a.Pod != 0:
		l.Reason = ReasonPin
	}
	// An adopted cookie has a token time, and a pod that the URL names has none.
	if a.Pod != 0 && a.Placed.Unix() > 0 {
		l.Placed, l.Expires = a.Placed.UTC(), a.Expires.UTC().Truncate(time.Second)
	}

	switch {
	case a.Refusal != nil:
		l.Outcome, l.Status, l.Error = OutcomeRefused, a.Refusal.Status, a.Refusal.Code
	case a.Waits:
		l.Outcome = OutcomeWaiting
	case a.Pod != 0 && a.Member.ID() == a.Pod:
		l.Outcome = OutcomeHit
	case a.Pod != 0:
		l.Outcome, l.From = OutcomeMoving, a.PodName
	case l.Reason == ReasonCookie:
		l.Outcome = OutcomeEnded
	case a.Member != nil:
		l.Outcome = OutcomePredicted
	default:
		l.Outcome = OutcomeBalanced
	}
	if m := a.Member; m != nil {
		l.Pod, l.State = m.Name(), m.Pod().State.String()
	} else if a.Pod != 0 {
		l.Pod, l.State = a.PodName, stateOf(pool, a.Pod)
	}
	if m := pool.Member(a.Ticket); m != nil && a.Ticket != a.Pod && l.From == "" {
		l.From = m.Name()
	}
	l.Refusing = slices.ContainsFunc(a.Refusing, func(m *affinity.Member) bool { return a.Pod == 0 && a.Member == nil || m.ID() == a.Pod })
	l.Why = strings.Join(append([]string{explain(l, a, pool)}, notes(l, a, pool)...), " ")
	return l
}

func stateOf(pool *affinity.Pool, pod affinity.PodID) string {
	if m := pool.Member(pod); m != nil {
		return m.Pod().State.String()
	}
	return drain.Gone
}

func explain(l Location, a sighting, pool *affinity.Pool) string {
	switch l.Outcome {
	case OutcomeHit:
		return explainHit(l, a)
	case OutcomeMoving:
		return trouble(l, a, pool) + ", so the next request moves the session to this pod."
	case OutcomeWaiting:
		return trouble(l, a, pool) + ", so its requests wait."
	case OutcomeRefused:
		refusal := "Limpet refuses the request"
		if l.Status != 0 {
			refusal = strings.TrimSpace(fmt.Sprintf("Limpet answers %d %s", l.Status, l.Error))
		}
		if a.Pod != 0 && (l.Refusing || l.State == drain.Gone || l.State == affinity.NotReady.String()) {
			return fmt.Sprintf("%s. %s: %s.", trouble(l, a, pool), refusal, a.Refusal.Text)
		}
		return fmt.Sprintf("%s: %s.", refusal, a.Refusal.Text)
	case OutcomePredicted:
		if a.Reason == affinity.ReasonUnpinned && a.Mode == affinity.Learned {
			return "No pod has handed out this key, or its session has ended. A request would go to this pod by the hash, and start no session."
		} else if a.Reason == affinity.ReasonUnpinned {
			return "The key has no session, and there is no room for its pin. A request would go to this pod by the hash."
		}
		return "The key has no session. A request now would start one on this pod."
	case OutcomeEnded:
		if l.Pod != "" {
			return "The cookie's session has ended. A request with it would start a new one on this pod."
		}
		return "The cookie's session has ended. The next request starts a new one, on any pod."
	case OutcomeBalanced:
	}
	switch {
	case a.Door == "":
		return "No route, stream port or DNS name with affinity leads to this Service, so Limpet chooses no pod by a key."
	case a.Sources == "":
		return "Requests are balanced, because the route has no affinity. If it should have, limpet doctor says what is wrong."
	case a.kind == KindURL:
		return fmt.Sprintf("The URL alone chooses no pod, because the route takes its key from %s.", a.Sources)
	}
	return fmt.Sprintf("This value chooses no pod, because the route takes its key from %s.", a.Sources)
}

func explainHit(l Location, a sighting) string {
	switch {
	case a.Mode == affinity.Direct:
		return "The URL names this pod."
	case l.Reason == ReasonPin:
		return "The key is pinned to this pod."
	case a.Ticket != a.Pod:
		return "The session has moved to this pod. The cookie still names its old one, and the next response replaces it."
	}
	return "The cookie names this pod."
}

// trouble says why the session's pod cannot serve it.
func trouble(l Location, a sighting, pool *affinity.Pool) string {
	subject := "The session's pod"
	if a.Mode == affinity.Direct {
		subject = "The pod"
	}
	if a.PodName != "" {
		subject += " " + a.PodName
	}
	switch state := stateOf(pool, a.Pod); {
	case a.Behind:
		return subject + " is not yet known to this replica"
	case l.Refusing:
		return subject + " is listed as " + state + " but takes no connections"
	case state == drain.Gone:
		return subject + " has gone"
	case state == affinity.NotReady.String():
		return subject + " is not ready"
	}
	return subject + " has reached the cap of its hold"
}

// notes are what else a reader needs to trust the answer.
func notes(l Location, a sighting, pool *affinity.Pool) (notes []string) {
	add := func(when bool, note string) {
		if when {
			notes = append(notes, note)
		}
	}
	chosen := a.Member != nil && l.Outcome != OutcomeHit
	add(chosen && pool.Limited(), "The pods' counts of sessions decide that, so it can change.")
	if chosen && !l.Refusing && len(a.Refusing) > 0 {
		add(true, "It passes over "+a.Refusing[0].Name()+", which takes no connections.")
	}
	add(a.Decoded, "The value was read as "+a.Source+" reads it.")
	add(a.kind == KindClient && l.Key != "", "The value was read as a client's address.")
	add(a.Subset > 1, fmt.Sprintf("The route spreads this key over %d sessions, and each request takes one at random.", a.Subset))
	add(a.Guarded && l.Outcome != OutcomeRefused, "The request must also pass the route's guard.")
	return notes
}
