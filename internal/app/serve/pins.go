package serve

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"limpet.dev/limpet/internal/api/replicas"
	"limpet.dev/limpet/internal/session/journal"
	"limpet.dev/limpet/internal/session/pinstore"
	"limpet.dev/limpet/internal/session/pools"
	"limpet.dev/limpet/internal/source/cluster"
	"limpet.dev/limpet/internal/upstream/connect"
)

// openPins makes the pools, with their store and, if that is shared, their peers.
func (s *Server) openPins() (err error) {
	c := s.config
	s.store, err = pinstore.Open(cmp.Or(c.Pins, "memory"), pinstore.Options{Password: c.PinsPassword, Log: c.Log, Metrics: s.metrics})
	if err != nil {
		return fmt.Errorf("--pins: %w", err)
	}
	options := pools.Options{
		MaxPins: c.MaxPins, MaxWaiting: c.MaxWaiting, Accepts: connect.Accepts, Memory: s.budget.Pins, Log: c.Log, Metrics: s.metrics,
		Journal: journal.Options{Age: c.JournalAge, Size: c.JournalSize},
	}
	options.Journal.Replica, _ = os.Hostname() // a pod's name
	if s.origin.writer != nil {
		options.Journal.Explain, options.Journal.OnLoss = s.origin.witness.Explain, s.origin.writer.Lost
	}
	if s.store != nil {
		if options.Store = s.store; s.store.Shared() && c.Peers != "" {
			s.replicas = replicas.New(c.Peers, c.Cookies, c.Log)
			options.Peers = s.replicas
		}
	}
	if s.pools = pools.New(options); s.replicas != nil {
		s.replicas.Pools = s.pools
	}
	return nil
}

// loadPins reads the store. No door may open before that: it would place their keys anew.
func (s *Server) loadPins(ctx context.Context) (err error) {
	if s.store == nil {
		return nil
	}
	identity := pinstore.Cluster{Namespace: s.config.Namespace}
	if c := s.config; s.store.Shared() && c.Cluster != nil {
		if identity.UID, err = cluster.Identity(ctx, c.Cluster, c.Namespace, c.Log); err != nil {
			return err
		}
	}
	if err = s.store.Start(ctx, identity, s.pools); err == nil {
		s.pools.Journal().Sync(ctx) // or its first answers would lack the past
	}
	return err
}
