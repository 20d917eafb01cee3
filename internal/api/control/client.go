package control

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"limpet.dev/limpet/internal/api/drain"
)

const (
	callTimeout = 2 * time.Minute // a bulk move may take long
	maxAnswer   = 256 << 20
)

// A Replica is the control API of one Limpet process.
type Replica struct {
	name, host string
	client     *http.Client
}

// At returns the replica whose --control is at addr.
func At(addr string) Replica {
	addr = strings.TrimSuffix(strings.TrimPrefix(addr, "http://"), "/")
	return Replica{addr, addr, &http.Client{Timeout: callTimeout, Transport: &http.Transport{}}}
}

// Through returns the replica that dial reaches.
func Through(name string, dial func(context.Context) (net.Conn, error)) Replica {
	transport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) }}
	return Replica{name, "localhost", &http.Client{Timeout: callTimeout, Transport: transport}}
}

// call posts q, or gets if it is nil.
func call[T answer](ctx context.Context, r Replica, path string, q *Query) (result T, err error) {
	method, body := http.MethodGet, []byte(nil)
	if q != nil {
		method = http.MethodPost
		if body, err = json.Marshal(q); err != nil {
			return result, err
		}
	}
	path, params, _ := strings.Cut(path, "?")
	target := url.URL{Scheme: "http", Host: r.host, Path: "/api/v1/" + path, RawQuery: params}
	request, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return result, fmt.Errorf("%q is not HOST:PORT", r.host)
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := r.client.Do(request)
	if err != nil {
		return result, fmt.Errorf("cannot reach Limpet's control API at %s: %w", r.name, errors.Unwrap(err))
	}
	defer response.Body.Close()
	decoder := json.NewDecoder(io.LimitReader(response.Body, maxAnswer))
	if response.StatusCode == http.StatusOK && decoder.Decode(&result) == nil {
		return result, nil
	}
	var problem Problem
	if decoder.Decode(&problem) != nil || problem.Error == "" {
		return result, fmt.Errorf("%s answered %s, and not as Limpet's control API does; check that it is the --control address", r.name, response.Status)
	}
	return result, refuse(response.StatusCode, problem.Error)
}

func isRefusal(err error) bool { return errors.As(err, new(refusal)) }

// Replicas are asked together, and their answers merged.
type Replicas []Replica

func callAll[T answer](ctx context.Context, replicas Replicas, path string, q *Query) ([]T, error) {
	results := make([]T, len(replicas))
	var calls errgroup.Group
	for i, r := range replicas {
		calls.Go(func() (err error) {
			results[i], err = call[T](ctx, r, path, q)
			return err
		})
	}
	return results, calls.Wait()
}

// holders returns the replicas that have pins of their own: one speaks for all
// that share a store.
func (rs Replicas) holders(ctx context.Context) (Replicas, error) {
	if len(rs) == 1 {
		return rs, nil
	}
	store, err := call[Store](ctx, rs[0], "store", nil)
	if store.Shared && store.Up {
		return rs[:1], nil
	}
	return rs, err
}

// List returns the pins that q selects. A pin that several replicas hold is listed once.
func (rs Replicas) List(ctx context.Context, q Query) (Pins, error) {
	rs, err := rs.holders(ctx)
	if err != nil {
		return Pins{}, err
	}
	pages, err := callAll[Pins](ctx, rs, "pins/list", &q)
	merged := Pins{Pins: []Pin{}}
	for _, page := range pages {
		merged.Pins, merged.Total = append(merged.Pins, page.Pins...), max(merged.Total, page.Total)
	}
	sortPins(merged.Pins)
	merged.Pins = slices.CompactFunc(merged.Pins, func(a, b Pin) bool { return a.Pool == b.Pool && a.Key == b.Key && a.Pod == b.Pod })
	merged.Total = max(merged.Total, len(merged.Pins))
	merged.Pins = merged.Pins[:min(len(merged.Pins), cmp.Or(q.Limit, DefaultLimit))]
	return merged, err
}

// Drop removes the pins that q selects.
func (rs Replicas) Drop(ctx context.Context, q Query) (Changed, error) {
	return rs.change(ctx, "pins/drop", q)
}

// Move points the pins that q selects at q.To.
func (rs Replicas) Move(ctx context.Context, q Query) (Changed, error) {
	return rs.change(ctx, "pins/move", q)
}

func (rs Replicas) change(ctx context.Context, path string, q Query) (total Changed, err error) {
	if rs, err = rs.holders(ctx); err != nil {
		return total, err
	}
	counts, err := callAll[Changed](ctx, rs, path, &q)
	for _, c := range counts {
		total.Changed += c.Changed
	}
	return total, err
}

// Load returns what the pod with that namespace/name carries.
func (rs Replicas) Load(ctx context.Context, pod string) (drain.Load, error) {
	loads, err := callAll[drain.Load](ctx, rs, "pods/"+pod, nil)
	total := loads[0]
	for _, l := range loads[1:] {
		total = total.Merge(l)
	}
	return total, err
}
