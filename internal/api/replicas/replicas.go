// Package replicas passes pins between Limpet's replicas without the store: to one
// that starts, and among all of them while the store is away.
package replicas

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/api/admin"
	"limpet.dev/limpet/internal/session/cookie"
	"limpet.dev/limpet/internal/session/pools"
)

const (
	// adminPort is the name of the admin port in the Service of Limpet's replicas.
	adminPort   = "admin"
	connections = 16 // to one replica
	// offerTimeout is what a silent replica costs a new session, once in a few seconds.
	offerTimeout = time.Second
	// silence is how long a replica that starts waits for the next part of another's pins.
	silence  = 5 * time.Second
	partPins = 4096

	offerPath = "/replicas/1/offer"
	pinsPath  = "/replicas/1/pins"
)

// Replicas are the pods of one Service that share a cookie secret. The admin port
// is open to the cluster, so that secret seals everything that they exchange.
type Replicas struct {
	// Pools must be set before any method is called.
	Pools *pools.Registry

	service string
	keys    *cookie.Keys
	log     *slog.Logger
	client  http.Client
	whole   atomic.Bool // this replica has all the pins that it can get
	warn    rate.Sometimes
}

// New returns the replicas behind a Service, given as namespace/name.
func New(service string, keys *cookie.Keys, log *slog.Logger) *Replicas {
	return &Replicas{
		service: service, keys: keys, log: log, warn: rate.Sometimes{Interval: time.Minute},
		client: http.Client{Transport: &http.Transport{IdleConnTimeout: time.Minute, MaxConnsPerHost: connections, MaxIdleConnsPerHost: connections}},
	}
}

// Close closes the idle connections to other replicas.
func (r *Replicas) Close() { r.client.CloseIdleConnections() }

// members includes this replica, which answers as any other, and those that start or stop.
func (r *Replicas) members() []*affinity.Member {
	if pool := r.Pools.Find(r.service); pool != nil {
		return pool.Members()
	}
	return nil
}

// Offer implements [affinity.Peers].
func (r *Replicas) Offer(ctx context.Context, pool string, pin affinity.Pin) (stand []affinity.Pin, all bool) {
	bounded, cancel := context.WithTimeout(ctx, offerTimeout)
	defer cancel()
	var calls sync.WaitGroup
	var mu sync.Mutex
	var serving, answered int
	for _, m := range r.members() {
		serves := m.Pod().State != affinity.NotReady
		if serves {
			serving++
		}
		addr, ok := m.Pod().Addr(adminPort)
		if !ok || m.Suspected() {
			continue
		}
		calls.Go(func() {
			err := r.call(bounded, addr, offerPath, part{Pool: pool, Pins: []affinity.Pin{pin}}, func(answer part) {
				mu.Lock()
				defer mu.Unlock()
				if serves {
					answered++
				}
				stand = append(stand, slices.DeleteFunc(answer.Pins, func(p affinity.Pin) bool { return p.Key != pin.Key })...)
			})
			if err == nil || ctx.Err() != nil {
				return
			}
			if bounded.Err() != nil {
				m.Suspect()
			}
			if m.Pod().State == affinity.Ready {
				r.warn.Do(func() { r.log.Warn("cannot pass pins to another replica", "replica", m.Name(), "cause", err) })
			}
		})
	}
	calls.Wait()
	return stand, serving > 0 && answered == serving
}

// TakePins copies the pins of a replica that runs, if there is one. The store
// cannot be trusted to have them all: it may be away, or have lost or evicted some.
func (r *Replicas) TakePins(ctx context.Context) {
	defer r.whole.Store(true)
	members := slices.Clone(r.members())
	slices.SortStableFunc(members, func(a, b *affinity.Member) int { return int(b.Pod().State) - int(a.Pod().State) })
	for _, m := range members {
		addr, ok := m.Pod().Addr(adminPort)
		if !ok {
			continue
		}
		pins, err := r.takeFrom(ctx, addr)
		if err == nil {
			r.log.Info("took the pins of another replica", "replica", m.Name(), "pins", pins)
			return
		}
		if m.Pod().State == affinity.Ready && !errors.Is(err, errStarting) {
			r.log.Warn("cannot take the pins of another replica", "replica", m.Name(), "cause", err)
		}
	}
}

func (r *Replicas) takeFrom(ctx context.Context, addr netip.AddrPort) (pins int, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silent := time.AfterFunc(silence, cancel)
	defer silent.Stop()
	err = r.call(ctx, addr, pinsPath, part{}, func(p part) {
		silent.Reset(silence)
		pool := r.Pools.Pool(p.Pool)
		if p.Frozen {
			r.Pools.FreezeAs(pool, p.Pods)
		}
		for _, pin := range p.Pins {
			pool.Observe(pin)
		}
		pins += len(p.Pins)
	})
	return pins, err
}

var errStarting = errors.New("it is starting too")

func (r *Replicas) call(ctx context.Context, addr netip.AddrPort, path string, question part, each func(part)) error {
	var body bytes.Buffer
	if err := r.write(&body, path, question); err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+addr.String()+path, &body)
	if err != nil {
		return err
	}
	response, err := r.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		return r.read(response.Body, answerTo(path), each)
	case http.StatusServiceUnavailable:
		return errStarting
	case http.StatusForbidden:
		return errSecret
	default:
		return fmt.Errorf("it answers %s", response.Status)
	}
}

func answerTo(path string) string { return "answer to " + path }

// Register adds the routes that other replicas call.
func (r *Replicas) Register(mux *http.ServeMux) {
	for path, handle := range map[string]func(http.ResponseWriter, *http.Request, part){offerPath: r.serveOffer, pinsPath: r.servePins} {
		mux.HandleFunc("POST "+path, func(w http.ResponseWriter, request *http.Request) {
			var questions []part
			err := r.read(http.MaxBytesReader(w, request.Body, maxQuestion), path, func(p part) { questions = append(questions, p) })
			if err != nil || len(questions) != 1 {
				http.Error(w, "this is for replicas with the same cookie secret", http.StatusForbidden)
				return
			}
			handle(w, request, questions[0])
		})
	}
}

func (r *Replicas) serveOffer(w http.ResponseWriter, _ *http.Request, offer part) {
	var answer part
	for _, pin := range offer.Pins {
		if stands, ok := r.Pools.Pool(offer.Pool).Offer(pin); ok {
			answer.Pins = append(answer.Pins, stands)
		}
	}
	_ = r.write(w, answerTo(offerPath), answer) // the caller has gone
}

func (r *Replicas) servePins(w http.ResponseWriter, request *http.Request, _ part) {
	if !r.whole.Load() {
		http.Error(w, "this replica is starting", http.StatusServiceUnavailable)
		return
	}
	if release, ok := admin.Hold(request.Context()); ok {
		defer release()
	}
	for _, pool := range r.Pools.InUse() {
		next := part{Pool: pool.Name()}
		next.Pods, next.Frozen = pool.Frozen()
		for pin := range pool.Stored() {
			if next.Pins = append(next.Pins, pin); len(next.Pins) == partPins {
				if r.write(w, answerTo(pinsPath), next) != nil {
					return
				}
				next = part{Pool: next.Pool, Pins: next.Pins[:0]}
			}
		}
		if (next.Frozen || len(next.Pins) > 0) && r.write(w, answerTo(pinsPath), next) != nil {
			return
		}
	}
}
