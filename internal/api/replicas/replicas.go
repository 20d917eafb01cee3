// Package replicas is how Limpet's replicas are found and called. It passes pins between
// them without the store: to one that starts, and among all of them while the store is away.
package replicas

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/api/admin"
	"limpet.dev/limpet/internal/session/cookie"
	"limpet.dev/limpet/internal/session/pools"
)

const (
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
	client  *Client
	whole   atomic.Bool // this replica has all the pins that it can get
	warn    rate.Sometimes
}

// New returns the replicas behind a Service, given as namespace/name.
func New(service string, keys *cookie.Keys, log *slog.Logger) *Replicas {
	return &Replicas{service: service, keys: keys, log: log, client: NewClient(), warn: rate.Sometimes{Interval: time.Minute}}
}

// Close closes the idle connections to other replicas.
func (r *Replicas) Close() { r.client.Close() }

// Offer implements [affinity.Peers].
func (r *Replicas) Offer(ctx context.Context, pool string, pin affinity.Pin) (stand []affinity.Pin, all bool) {
	bounded, cancel := context.WithTimeout(ctx, offerTimeout)
	defer cancel()
	answers := AskAll(In(r.Pools.Find(r.service)), func(peer Peer) (pins []affinity.Pin, err error) {
		if peer.member.Suspected() {
			return nil, errSilent
		}
		err = r.call(bounded, peer, offerPath, part{Pool: pool, Pins: []affinity.Pin{pin}}, func(answer part) { pins = answer.Pins })
		if err != nil && ctx.Err() == nil {
			if bounded.Err() != nil {
				peer.member.Suspect()
			}
			if peer.Ready {
				r.warn.Do(func() { r.log.Warn("cannot pass pins to another replica", "replica", peer.Name, "cause", err) })
			}
		}
		return pins, err
	})
	serving, missing := false, false
	for _, a := range answers {
		stand = append(stand, slices.DeleteFunc(a.Value, func(p affinity.Pin) bool { return p.Key != pin.Key })...)
		if a.member.Pod().State != affinity.NotReady {
			serving, missing = true, missing || a.Err != nil
		}
	}
	return stand, serving && !missing
}

// TakePins copies the pins of a replica that runs, if there is one. The store
// cannot be trusted to have them all: it may be away, or have lost or evicted some.
func (r *Replicas) TakePins(ctx context.Context) {
	defer r.whole.Store(true)
	peers := In(r.Pools.Find(r.service))
	slices.SortStableFunc(peers, func(a, b Peer) int { return int(b.member.Pod().State) - int(a.member.Pod().State) })
	for _, peer := range peers {
		pins, err := r.takeFrom(ctx, peer)
		if err == nil {
			r.log.Info("took the pins of another replica", "replica", peer.Name, "pins", pins)
			return
		}
		if peer.Ready && !errors.Is(err, errStarting) {
			r.log.Warn("cannot take the pins of another replica", "replica", peer.Name, "cause", err)
		}
	}
}

func (r *Replicas) takeFrom(ctx context.Context, peer Peer) (pins int, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silent := time.AfterFunc(silence, cancel)
	defer silent.Stop()
	err = r.call(ctx, peer, pinsPath, part{}, func(p part) {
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

const errStarting = statusError(http.StatusServiceUnavailable)

var errSilent = errors.New("it did not answer a moment ago")

func (r *Replicas) call(ctx context.Context, peer Peer, path string, question part, each func(part)) error {
	var body bytes.Buffer
	if err := r.write(&body, path, question); err != nil {
		return err
	}
	err := r.client.Call(ctx, peer, http.MethodPost, path, &body, func(answer io.Reader) error { return r.read(answer, answerTo(path), each) })
	if errors.Is(err, statusError(http.StatusForbidden)) {
		return errSecret
	}
	return err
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
