package control

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/session/journal"
)

// DefaultMoves is the limit of a list of moves that has none.
const DefaultMoves = journal.DefaultLimit

func (s *Server) why(ctx context.Context, q Query) (Story, error) {
	found, keys, err := s.whereWithKeys(ctx, q)
	if err != nil {
		return Story{}, err
	}
	moves, err := s.movesOf(q, keys)
	return storyOf(found, moves), err
}

func storyOf(found Locations, moves Moves) Story {
	return Story{Locations: found, Moves: moves.Moves, TotalMoves: moves.Total, Omitted: moves.Omitted, Shared: moves.Shared}
}

func (s *Server) moves(ctx context.Context, q Query) (Moves, error) {
	if err := checkLimit(q); err != nil {
		return Moves{}, err
	}
	keys := []affinity.Key{{}}
	if q.Kind != "" || q.Value != "" {
		// The Service may have gone, and left its moves.
		anywhere := Query{Kind: q.Kind, Value: q.Value}
		if _, err := s.pools(q); err == nil {
			anywhere.Pool = q.Pool
		}
		found, err := s.sightings(ctx, anywhere)
		if err != nil {
			return Moves{}, err
		}
		keys = keysOf(q, found)
	}
	return s.movesOf(q, keys)
}

// movesOf returns the moves of those keys that the query selects. The zero key stands for all.
func (s *Server) movesOf(q Query, keys []affinity.Key) (Moves, error) {
	filter, err := filterOf(q)
	if err != nil {
		return Moves{}, refusal{http.StatusBadRequest, err}
	}
	names, unknown := []string{q.Pool}, error(nil)
	if q.Pool != "" {
		var pools []*affinity.Pool
		if pools, unknown = s.pools(q); unknown == nil {
			names = nil
		}
		for _, pool := range pools {
			names = append(names, pool.Name())
		}
	}
	// These pages have no move in common, so they are added up as those of unshared journals are.
	var pages []journal.Page
	var omitted int
	var shared bool
	for _, filter.Pool = range names {
		var last journal.Page // any of a pool's pages says what was omitted
		if len(keys) == 0 {
			last = s.Pools.Journal().Query(journal.Filter{Pool: filter.Pool, Since: filter.Since, Until: filter.Until, Limit: -1})
		}
		for _, filter.Key = range keys {
			last = s.Pools.Journal().Query(filter)
			pages = append(pages, last)
			pages[len(pages)-1].Shared = false
		}
		omitted, shared = omitted+last.Omitted, last.Shared
	}
	page := journal.Merge(filter, pages...)
	if page.Omitted, page.Shared = omitted, shared; unknown != nil && page.Total == 0 {
		return Moves{}, unknown
	}
	return movesFrom(page), nil
}

func filterOf(q Query) (f journal.Filter, err error) {
	f = journal.Filter{Pod: q.Pod, Text: strings.TrimSpace(q.Search), Since: q.Since, Until: q.Until, Limit: q.Limit}
	if !q.Until.IsZero() && !q.Since.Before(q.Until) {
		return f, fmt.Errorf("since (%s) must be before until (%s)", q.Since.Format(timeInErrors), q.Until.Format(timeInErrors))
	}
	if q.Cause != "" {
		if f.Cause, err = journal.ParseCause(q.Cause); err != nil {
			return f, err
		}
	}
	f.After, err = journal.ParseCursor(q.After)
	return f, err
}

const timeInErrors = "2006-01-02 15:04:05 MST"

func movesFrom(page journal.Page) Moves {
	moves := Moves{Moves: []Move{}, Total: page.Total, Causes: page.Causes, Omitted: page.Omitted, Next: page.Next.String(), Shared: page.Shared}
	for _, e := range page.Entries {
		moves.Moves = append(moves.Moves, moveOf(e))
	}
	return moves
}

func moveOf(e journal.Entry) Move {
	from := cmp.Or(e.From, "a pod whose name is not known")
	what := fmt.Sprintf("moved from %s to %s", from, e.To)
	if e.To == "" {
		what = "on " + from + " was ended"
	}
	why := fmt.Sprintf("The session %s, because %s", what, e.Cause.Explain())
	if e.Detail != "" {
		why += ": " + strings.TrimSuffix(e.Detail, ".")
	}
	return Move{
		Time: e.Time.UTC(), Pool: e.Pool, Key: e.Key.String(), From: e.From, To: e.To, Cause: string(e.Cause),
		Detail: e.Detail, Trigger: string(e.Trigger), Replica: e.Replica, Why: why + ".",
	}
}

// page is the reverse of [movesFrom], for the answer of another replica.
func (moves Moves) page() journal.Page {
	page := journal.Page{Total: moves.Total, Causes: moves.Causes, Omitted: moves.Omitted, Shared: moves.Shared}
	page.Next, _ = journal.ParseCursor(moves.Next) // a broken one ends the list
	for _, m := range moves.Moves {
		key, _ := affinity.ParseKey(m.Key)
		page.Entries = append(page.Entries, journal.Entry{
			Time: m.Time, Pool: m.Pool, Key: key, From: m.From, To: m.To, Replica: m.Replica,
			Cause: journal.Cause(m.Cause), Detail: m.Detail, Trigger: affinity.Cause(m.Trigger),
		})
	}
	return page
}
