package control

// The queries that only read. They go on without a replica that does not answer, and say so.

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"limpet.dev/limpet/internal/session/journal"
)

// readTimeout leaves a replica the time to say that its own look-up took too long.
const readTimeout = lookUpTimeout + 5*time.Second

// callEach returns the replicas that answered, and their answers. It fails only if none did.
func callEach[T answer](ctx context.Context, rs Replicas, path string, q Query) (heard Replicas, answers []T, gaps Gaps, err error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	results, errs := make([]T, len(rs)), make([]error, len(rs))
	var calls sync.WaitGroup
	for i, r := range rs {
		calls.Go(func() { results[i], errs[i] = call[T](ctx, r, path, &q) })
	}
	calls.Wait()
	for i, r := range rs {
		if errs[i] == nil {
			heard, answers = append(heard, r), append(answers, results[i])
		} else {
			gaps.Unreachable = append(gaps.Unreachable, Unreachable{r.name, errs[i].Error()})
		}
	}
	if len(heard) > 0 {
		return heard, answers, gaps, nil
	}
	// A replica's own refusal says more than a failure to reach another.
	return nil, nil, Gaps{}, errs[max(slices.IndexFunc(errs, isRefusal), 0)]
}

// Where says where a key's next request goes. If the replicas disagree, it gives each one's answer.
func (rs Replicas) Where(ctx context.Context, q Query) (Locations, error) {
	heard, answers, gaps, err := callEach[Locations](ctx, rs, "where", q)
	if err != nil {
		return Locations{}, err
	}
	found := heard.mergeLocations(answers)
	found.Gaps = gaps
	return found, nil
}

// Why is [Replicas.Where] with the moves that the session has made at any replica.
func (rs Replicas) Why(ctx context.Context, q Query) (Story, error) {
	heard, stories, gaps, err := callEach[Story](ctx, rs, "why", q)
	if err != nil {
		return Story{}, err
	}
	var answers []Locations
	var moves []Moves
	for _, s := range stories {
		answers = append(answers, s.Locations)
		moves = append(moves, Moves{Moves: s.Moves, Total: s.TotalMoves, Omitted: s.Omitted, Shared: s.Shared})
	}
	found := heard.mergeLocations(answers)
	found.Gaps = gaps
	return storyOf(found, mergeMoves(q, moves)), nil
}

// Moves returns a page of the moves of all replicas.
func (rs Replicas) Moves(ctx context.Context, q Query) (Moves, error) {
	_, answers, gaps, err := callEach[Moves](ctx, rs, "moves", q)
	if err != nil {
		return Moves{}, err
	}
	moves := mergeMoves(q, answers)
	moves.Gaps = gaps
	return moves, nil
}

func mergeMoves(q Query, answers []Moves) Moves {
	var pages []journal.Page
	for _, a := range answers {
		pages = append(pages, a.page())
	}
	return movesFrom(journal.Merge(journal.Filter{Limit: q.Limit}, pages...))
}

func (l Location) hasSession() bool { return l.Reason == ReasonPin || l.Reason == ReasonCookie }

// agrees reports whether a request would fare alike, though only one replica may know its session.
func (l Location) agrees(other Location) bool {
	served := func(o Outcome) bool { return o == OutcomeHit || o == OutcomeMoving || o == OutcomePredicted }
	return l.Pool == other.Pool && l.Pod == other.Pod && (l.Outcome == other.Outcome || served(l.Outcome) && served(other.Outcome))
}

func (rs Replicas) mergeLocations(answers []Locations) Locations {
	// Without a shared store, a replica that has not seen the session lists every Service that could use its key.
	withSession, best, standing := map[string]bool{}, 0, 0
	for i, a := range answers {
		for _, l := range a.Locations {
			if !l.hasSession() {
				continue
			}
			withSession[l.Pool] = true
			if score := map[bool]int{false: 1, true: 2}[l.Outcome == OutcomeHit]; score > standing {
				best, standing = i, score
			}
		}
	}
	all, agree := Locations{Locations: []Location{}}, true
	for i, a := range answers {
		if len(withSession) > 0 && !slices.ContainsFunc(a.Locations, Location.hasSession) {
			a.Locations = slices.DeleteFunc(slices.Clone(a.Locations), func(l Location) bool { return !withSession[l.Pool] })
			if a.Total = len(a.Locations); a.Total == 0 {
				continue
			}
		}
		agree = agree && slices.EqualFunc(a.Locations, answers[best].Locations, Location.agrees)
		all.Total += cmp.Or(a.Total, len(a.Locations))
		for _, l := range a.Locations {
			l.Replica = rs[i].name
			all.Locations = append(all.Locations, l)
		}
	}
	if agree {
		return answers[best]
	}
	return all
}
