package control

import (
	"fmt"
	"iter"
	"net/http"
	"net/netip"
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

// keys returns the keys that a query's value may stand for, the likeliest first.
func keys(q Query) ([]affinity.Key, error) {
	if q.Value == "" {
		return nil, refuse(http.StatusBadRequest, "the value is empty, and a request without its key has no session")
	}
	switch q.Kind {
	case KindKey:
		return []affinity.Key{affinity.ValueKey([]byte(q.Value)), affinity.LearnedKey([]byte(q.Value))}, nil
	case KindClient:
		addr, err := netip.ParseAddr(q.Value)
		if err != nil {
			return nil, refuse(http.StatusBadRequest, fmt.Sprintf("%.60q is not an IP address", q.Value))
		}
		return []affinity.Key{affinity.AddrKey(addr)}, nil
	case KindDigest:
		key, err := affinity.ParseKey(q.Value)
		if err != nil {
			return nil, refusal{http.StatusBadRequest, err}
		}
		return []affinity.Key{key}, nil
	case KindCookie:
		return nil, refuse(http.StatusBadRequest, "Limpet's cookie names its pod itself, and has no pin")
	default:
		return nil, refuse(http.StatusBadRequest, fmt.Sprintf("the kind %.20q is not key, client, cookie or digest", q.Kind))
	}
}

// pins yields the pins that a query selects.
func (s *Server) pins(q Query) (iter.Seq2[*affinity.Pool, affinity.Pin], error) {
	pools, err := s.pools(q)
	if err != nil {
		return nil, err
	}
	of := (*affinity.Pool).Pins
	if q.Kind != "" || q.Value != "" {
		wanted, err := keys(q)
		if err != nil {
			return nil, err
		}
		of = func(pool *affinity.Pool) iter.Seq[affinity.Pin] { return lookup(pool, wanted) }
	}
	return func(yield func(*affinity.Pool, affinity.Pin) bool) {
		for _, pool := range pools {
			for pin := range of(pool) {
				if named(pin.Pod, q.Pod) && !yield(pool, pin) {
					return
				}
			}
		}
	}, nil
}

func lookup(pool *affinity.Pool, keys []affinity.Key) iter.Seq[affinity.Pin] {
	return func(yield func(affinity.Pin) bool) {
		for _, key := range keys {
			if pin, ok := pool.Lookup(key); ok && !yield(pin) {
				return
			}
		}
	}
}
