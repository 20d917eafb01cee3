package control

import (
	"context"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"strings"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/finding"
)

// named reports whether a namespace/name is the one asked for, with or without its namespace.
func named(full, asked string) bool {
	return asked == "" || full == asked || strings.HasSuffix(full, "/"+asked)
}

func (s *Server) pools(q Query) ([]*affinity.Pool, error) {
	if q.Pool == "" {
		return s.Pools.InUse(), nil
	}
	var found []*affinity.Pool
	var names []string
	for _, pool := range s.Pools.All() {
		if names = append(names, pool.Name()); named(pool.Name(), q.Pool) {
			found = append(found, pool)
		}
	}
	if len(found) > 0 {
		return found, nil
	}
	message := fmt.Sprintf("there is no Service %.130q", q.Pool)
	if nearest, _ := finding.Nearest(q.Pool, names); nearest != "" {
		message += "; the nearest is " + nearest
	}
	return nil, refuse(http.StatusNotFound, message)
}

// A selection is the pins that a query selects.
type selection struct {
	pools []*affinity.Pool
	pod   string
	// byKey says that the query has a value. keys are all that it may stand for, and
	// asked those that a request would have.
	byKey       bool
	keys, asked []affinity.Key
}

// selected reads a query's value as a look-up does.
func (s *Server) selected(ctx context.Context, q Query) (sel selection, err error) {
	sel.pod, sel.byKey = q.Pod, q.Kind != "" || q.Value != ""
	if sel.pools, err = s.pools(q); err != nil || !sel.byKey {
		return sel, err
	}
	found, err := s.sightings(ctx, q)
	if err != nil {
		return sel, err
	}
	if len(found) > 0 && !slices.ContainsFunc(found, func(one sighting) bool { return one.Mode != affinity.Carried }) {
		return sel, refuse(http.StatusBadRequest, "Limpet's cookie names its pod itself, and has no pin")
	}
	sel.keys = keysOf(q, found)
	for _, key := range sel.keys {
		if slices.ContainsFunc(found, func(one sighting) bool { return one.Key == key }) {
			sel.asked = append(sel.asked, key)
		}
	}
	return sel, nil
}

func (sel selection) pins(yield func(*affinity.Pool, affinity.Pin) bool) {
	for _, pool := range sel.pools {
		pins := pool.Pins()
		if sel.byKey {
			pins = pinsOf(pool, sel.keys)
		}
		for pin := range pins {
			if named(pin.Pod, sel.pod) && !yield(pool, pin) {
				return
			}
		}
	}
}

func pinsOf(pool *affinity.Pool, keys []affinity.Key) iter.Seq[affinity.Pin] {
	return func(yield func(affinity.Pin) bool) {
		for _, key := range keys {
			if pin, ok := pool.Lookup(key); ok && !yield(pin) {
				return
			}
		}
	}
}
