package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/api/admin"
)

// changesAtOnce lets a store batch the writes of a bulk drop or move.
const changesAtOnce = 64

func (s *Server) list(ctx context.Context, q Query) (Pins, error) {
	if err := checkLimit(q); err != nil {
		return Pins{}, err
	}
	sel, err := s.selected(ctx, q)
	if err != nil {
		return Pins{}, err
	}
	page := Pins{Pins: []Pin{}}
	for pool, pin := range sel.pins {
		if page.Total++; page.Total <= cmp.Or(q.Limit, DefaultLimit) {
			page.Pins = append(page.Pins, Pin{pool.Name(), pin.Key.String(), pin.Pod, pin.Placed.UTC(), expiry(pin), pin.Established})
		}
	}
	sortPins(page.Pins)
	return page, nil
}

func sortPins(pins []Pin) {
	slices.SortFunc(pins, func(a, b Pin) int {
		return cmp.Or(cmp.Compare(a.Pool, b.Pool), cmp.Compare(a.Pod, b.Pod), cmp.Compare(a.Key, b.Key))
	})
}

func expiry(pin affinity.Pin) time.Time { return pin.Expires.UTC().Truncate(time.Second) }

func (s *Server) drop(ctx context.Context, q Query) (Changed, error) {
	if _, err := s.onePool(q); err != nil {
		return Changed{}, err
	}
	sel, err := s.selected(ctx, q)
	if err != nil {
		return Changed{}, err
	}
	return change(ctx, sel, func(ctx context.Context, pool *affinity.Pool, pin affinity.Pin) error {
		return pool.DropPin(ctx, pin.Key)
	})
}

func (s *Server) move(ctx context.Context, q Query) (Changed, error) {
	pool, err := s.onePool(q)
	if err != nil {
		return Changed{}, err
	}
	var serving []string
	for _, m := range pool.Members() {
		if m.Pod().State != affinity.NotReady {
			serving = append(serving, m.Name())
		}
	}
	at := slices.IndexFunc(serving, func(name string) bool { return q.To != "" && named(name, q.To) })
	if at < 0 {
		return Changed{}, refuse(http.StatusConflict, fmt.Sprintf("%.130q is not a serving pod of %s; those are: %s",
			q.To, pool.Name(), cmp.Or(strings.Join(serving[:min(len(serving), 10)], ", "), "none")))
	}
	sel, err := s.selected(ctx, q)
	if err != nil {
		return Changed{}, err
	}
	moveAll := func() (Changed, error) {
		return change(ctx, sel, func(ctx context.Context, pool *affinity.Pool, pin affinity.Pin) error {
			return pool.MovePin(ctx, pin.Key, serving[at])
		})
	}
	changed, err := moveAll()
	if err != nil || changed.Changed > 0 || q.Value == "" || q.Pod != "" {
		return changed, err
	}
	// The key has no pin, so it gets one, unless a request has just been quicker. A value that
	// routes read in several ways gets one for each, and one that no route reads yet as it stands.
	if len(sel.asked) == 0 {
		sel.asked = sel.keys[:min(len(sel.keys), 1)]
	}
	if len(sel.asked) == 0 {
		return changed, refuse(http.StatusBadRequest, "no route of "+pool.Name()+" takes a key from that value; limpet where says why")
	}
	for _, key := range sel.asked {
		if m := pool.Member(affinity.IDOf(serving[at])); m != nil && pool.Claim(ctx, affinity.Request{}, key, nil, m) {
			changed.Changed++
		}
	}
	if changed.Changed > 0 {
		return changed, nil
	}
	if changed, err = moveAll(); err == nil && changed.Changed == 0 {
		err = refuse(http.StatusConflict, "the key has no pin, and "+pool.Name()+" has no room for one; see --max-pins")
	}
	return changed, err
}

// onePool guards a change: a slip must not drop every session of a cluster.
func (s *Server) onePool(q Query) (*affinity.Pool, error) {
	if q.Pool == "" || q.Value == "" && q.Pod == "" && !q.All {
		return nil, refuse(http.StatusBadRequest, "name a Service, and a key, a pod or all of its pins")
	}
	pools, err := s.pools(q)
	if err != nil {
		return nil, err
	}
	if len(pools) > 1 {
		return nil, refuse(http.StatusConflict, fmt.Sprintf("both %s and %s have that name; give the namespace too", pools[0].Name(), pools[1].Name()))
	}
	return pools[0], nil
}

func change(ctx context.Context, sel selection, apply func(context.Context, *affinity.Pool, affinity.Pin) error) (Changed, error) {
	release, ok := admin.Hold(ctx)
	if !ok {
		return Changed{}, errors.New("too many drops and moves are under way; ask again")
	}
	defer release()
	var changed atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(changesAtOnce)
	for pool, pin := range sel.pins {
		if ctx.Err() != nil {
			break
		}
		group.Go(func() error {
			err := apply(ctx, pool, pin)
			if err == nil {
				changed.Add(1)
			} else if errors.Is(err, affinity.ErrNoPin) {
				return nil
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return Changed{}, fmt.Errorf("stopped after %d pins: %w", changed.Load(), err)
	}
	return Changed{int(changed.Load())}, nil
}
