package serve

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"limpet.dev/limpet/internal/api/admin"
	"limpet.dev/limpet/internal/api/control"
	"limpet.dev/limpet/internal/api/drain"
	"limpet.dev/limpet/internal/api/replicas"
	"limpet.dev/limpet/internal/api/status"
	"limpet.dev/limpet/internal/limits/budget"
	"limpet.dev/limpet/internal/limits/grace"
	"limpet.dev/limpet/internal/reconcile"
	"limpet.dev/limpet/internal/session/pinstore"
	"limpet.dev/limpet/internal/session/pools"
)

// lastWrites bounds the writing of pins, log lines and spans after the doors have closed.
const lastWrites = 3 * time.Second

// A Server is one replica.
type Server struct {
	config   Config
	budget   budget.Budget
	metrics  *prometheus.Registry
	store    *pinstore.Store // nil for pins in memory
	pools    *pools.Registry
	replicas *replicas.Replicas // nil without --peers and a shared store
	origin   *origin
	engine   *reconcile.Engine
	doors    *doors

	listeners map[string]net.Listener
	addrs     map[string]netip.AddrPort
	ready     chan struct{}
	stopping  atomic.Bool
}

// New opens the pin store and the sockets, so that a wrong setting fails before
// any traffic. Call [Server.Run] to serve, and to close them.
func New(config Config) (_ *Server, err error) {
	s := &Server{
		config: config, budget: budget.Process(), metrics: admin.NewRegistry(), ready: make(chan struct{}),
		listeners: map[string]net.Listener{}, addrs: map[string]netip.AddrPort{},
	}
	defer func() {
		if err != nil {
			s.close()
		}
	}()
	if s.origin, err = newOrigin(config); err != nil {
		return nil, err
	}
	if err = s.openPins(); err != nil {
		return nil, err
	}
	if s.doors, err = newDoors(config, s.pools, s.metrics); err != nil {
		return nil, err
	}
	config.Compile.FromFiles = config.Cluster == nil
	s.engine = reconcile.New(s.origin.source, reconcile.Options{
		Compile: config.Compile, Pools: s.pools, Apply: s.doors.apply, Report: s.origin.report, Log: config.Log, Metrics: s.metrics,
		Unshared: s.unshared(), Owners: config.Owners,
	})
	s.logLimits()
	config.Log.Info("I/O path", "door", HTTP, "path", s.doors.http.IOPath())
	return s, s.listen()
}

func (s *Server) unshared() reconcile.Unshared {
	if s.store != nil && s.store.Shared() || s.config.MaxPins < 0 {
		return reconcile.Unshared{}
	}
	return reconcile.Unshared{Peers: s.config.Peers, DNS: s.doors.dns != nil}
}

func (s *Server) listen() error {
	for _, name := range []string{HTTP, HTTPS, DNS, Admin, Control} {
		addr, open := s.config.Listen[name]
		var err error
		switch {
		case !open:
			continue
		case name == DNS:
			s.addrs[name], err = s.doors.dns.Listen(addr)
		default:
			var l net.Listener
			if l, err = net.Listen("tcp", addr); err == nil {
				s.listeners[name], s.addrs[name] = l, netip.MustParseAddrPort(l.Addr().String())
			}
		}
		if err != nil {
			return fmt.Errorf("--%s: %w; give a free HOST:PORT, or off", name, err)
		}
		s.config.Log.Info("listening", "door", name, "addr", s.addrs[name])
	}
	if addr, ok := s.addrs[Control]; ok && !addr.Addr().IsLoopback() {
		s.config.Log.Warn("--control is not on loopback: anyone who can reach it can drop and move pins")
	}
	return nil
}

// Addr returns where the named socket listens.
func (s *Server) Addr(name string) netip.AddrPort { return s.addrs[name] }

// Ready is closed once the doors serve.
func (s *Server) Ready() <-chan struct{} { return s.ready }

func (s *Server) readiness() error {
	if s.stopping.Load() {
		return errors.New("shutting down")
	}
	select {
	case <-s.ready:
		return nil
	default:
		return errors.New("waiting for the first sync")
	}
}

// ErrInterrupted, as the cause of Run's context, means that a person waits for the end. Long
// connections are then ended at once, and not towards the end of the grace period.
var ErrInterrupted = errors.New("interrupted")

// Run serves until ctx ends, and then drains.
func (s *Server) Run(ctx context.Context) error {
	defer s.close()
	// Sources and pools outlive ctx: connections that drain still need them.
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	tasks, life := errgroup.WithContext(life)
	// A replica may drain for long, and its successors may not agree with it about status.
	writing, stopWriting := context.WithCancel(life)

	s.serveAPI(life, tasks, Admin, s.adminHandler(), admin.Limits{Connections: s.budget.AdminConnections, HeadBytes: admin.HeadBytes})
	recorder := status.NewRecorder(s.pools)
	if _, open := s.listeners[Control]; open {
		tasks.Go(func() error { recorder.Run(life); return nil })
	}
	s.serveAPI(life, tasks, Control, s.controlHandler(recorder), admin.Limits{Connections: s.budget.ControlConnections, HeadBytes: admin.BrowserHeadBytes})
	tasks.Go(func() error { s.pools.Run(life); return nil })
	if s.replicas != nil {
		s.doors.beforeFirst = func() { s.replicas.TakePins(life) }
		defer s.replicas.Close()
	}
	tasks.Go(func() error {
		if err := s.loadPins(life); err != nil {
			return err
		}
		tasks.Go(func() error { s.origin.writeBack(writing); return nil })
		return s.engine.Run(life)
	})

	select {
	case <-s.engine.Ready():
		s.doors.serve(tasks, s.listeners)
		close(s.ready)
		s.config.Log.Info("ready")
		select {
		case <-ctx.Done():
		case <-life.Done():
		}
	case <-ctx.Done():
	case <-life.Done():
	}
	stopWriting()
	s.drain(life, errors.Is(context.Cause(ctx), ErrInterrupted))
	end()
	if err := tasks.Wait(); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// drain fails readiness first, so that load balancers stop sending before the sockets close.
func (s *Server) drain(life context.Context, interrupted bool) {
	wasReady := s.readiness() == nil
	s.stopping.Store(true)
	if wasReady {
		s.config.Log.Info("shutting down", "delay", s.config.ShutdownDelay, "grace", s.config.GracePeriod)
		select {
		case <-time.After(s.config.ShutdownDelay):
		case <-life.Done():
		}
	}
	period, cancel := context.WithTimeout(context.Background(), s.config.GracePeriod)
	defer cancel()
	var long grace.Window
	if !interrupted && life.Err() == nil { // else nothing would follow their pods
		long = grace.Plan(time.Now(), s.config.GracePeriod)
	}
	s.doors.shutdown(period, long)
	if wasReady && period.Err() != nil {
		s.config.Log.Warn("the grace period is over; closed the connections that were still open")
	}
	last, cancel := context.WithTimeout(context.Background(), lastWrites)
	defer cancel()
	s.pools.Flush(last)
	s.doors.flush(last)
}

func (s *Server) close() {
	for _, l := range s.listeners {
		_ = l.Close() // most have been closed by their servers
	}
	if s.doors != nil {
		now, cancel := context.WithCancel(context.Background())
		cancel()
		s.doors.shutdown(now, grace.Window{})
	}
	if s.store != nil {
		if err := s.store.Close(); err != nil {
			s.config.Log.Error("closing the pin store", "cause", err)
		}
	}
}

func (s *Server) serveAPI(life context.Context, tasks *errgroup.Group, name string, handler http.Handler, limits admin.Limits) {
	l, open := s.listeners[name]
	if !open {
		return
	}
	tasks.Go(func() error {
		if err := admin.Serve(life, l, handler, limits, s.config.Log); err != nil {
			return fmt.Errorf("--%s: %w", name, err)
		}
		return nil
	})
}

func (s *Server) adminHandler() http.Handler {
	mux := admin.Handler(s.metrics, s.readiness)
	(&drain.Hook{Pools: s.pools, Peers: s.config.Peers, Ready: s.readiness, Lookup: drain.InCluster(s.config.Cluster, s.config.Namespace)}).Register(mux)
	if s.replicas != nil {
		s.replicas.Register(mux)
	}
	return mux
}

func (s *Server) controlHandler(recorder *status.Recorder) http.Handler {
	describe := func() control.Store {
		if s.store == nil {
			return control.Store{Name: "memory", Up: true}
		}
		return control.Store{Name: s.store.Name(), Shared: s.store.Shared(), Up: s.store.Up()}
	}
	return (&control.Server{Pools: s.pools, Cookies: s.config.Cookies, Store: describe, Recorder: recorder, Doors: s.doors.lookUps(), Findings: s.engine.Findings}).Handler()
}
