package pinstore

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/valkey-io/valkey-go"
)

const scanStep = 1000

func (s *valkeyStore) start(ctx context.Context, pools Pools, lost func(error, call)) error {
	life, stop := context.WithCancel(context.Background())
	s.stop = stop
	first := make(chan error, 1)
	s.follower.Go(func() {
		var loaded sync.Once
		for life.Err() == nil {
			err := s.follow(life, pools, func() { loaded.Do(func() { first <- nil }) })
			loaded.Do(func() { first <- err; stop() })
			if life.Err() == nil {
				lost(err, s.ping)
			}
			select {
			case <-life.Done():
			case <-time.After(probeEvery):
			}
		}
	})
	select {
	case err := <-first:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// follow mirrors the store for as long as one subscription lasts. It subscribes
// before it reads, so that no change falls between the two.
func (s *valkeyStore) follow(ctx context.Context, pools Pools, loaded func()) error {
	var listener sync.WaitGroup
	defer listener.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)

	subscribed := make(chan struct{})
	confirm := sync.OnceFunc(func() { close(subscribed) })
	listener.Go(func() {
		hooked := valkey.WithOnSubscriptionHook(ctx, func(valkey.PubSubSubscription) { confirm() })
		err := s.client.Receive(hooked, s.client.B().Subscribe().Channel(s.layout.channel).Build(), func(m valkey.PubSubMessage) {
			s.apply(pools, m.Message)
		})
		cancel(cmp.Or(err, errUnsubscribed))
	})
	select {
	case <-subscribed:
	case <-ctx.Done():
		return context.Cause(ctx)
	}

	// The server may have restarted empty, or be a replica that missed the last writes.
	for _, pool := range pools.All() {
		pool.Resync()
	}
	if err := s.load(ctx, pools); err != nil {
		return err
	}
	loaded()
	<-ctx.Done()
	return context.Cause(ctx)
}

func (s *valkeyStore) apply(pools Pools, text string) {
	switch n, err := s.layout.parseNotice(text); {
	case text == "": // it expired between the scan and the read
	case err != nil:
		s.log.Debug("ignoring a Valkey key", "cause", err)
	case n.deleted:
		pools.Pool(n.pool).Forget(n.pin.Key, n.pin.Placed)
	default:
		pools.Pool(n.pool).Observe(n.pin)
	}
}

func (s *valkeyStore) load(ctx context.Context, pools Pools) error {
	nodes := s.client.Nodes()
	for _, node := range nodes {
		if len(nodes) > 1 {
			// In a cluster, replicas repeat their primaries' keys, and may be down.
			if role, err := node.Do(ctx, node.B().Role().Build()).ToArray(); err != nil || len(role) == 0 || !isPrimary(role[0]) {
				continue
			}
		}
		if err := s.loadNode(ctx, pools, node); err != nil {
			return err
		}
	}
	return nil
}

func isPrimary(role valkey.ValkeyMessage) bool {
	name, _ := role.ToString()
	return name == "master" || name == "primary"
}

func (s *valkeyStore) loadNode(ctx context.Context, pools Pools, node valkey.Client) error {
	for cursor, more := uint64(0), true; more; more = cursor != 0 {
		page, err := node.Do(ctx, node.B().Scan().Cursor(cursor).Match(s.layout.keys+"*").Count(scanStep).Build()).AsScanEntry()
		if err != nil {
			return err
		}
		if cursor = page.Cursor; len(page.Elements) == 0 {
			continue
		}
		calls := make([]valkey.LuaExec, len(page.Elements))
		for i := range calls {
			calls[i].Keys = page.Elements[i : i+1]
		}
		texts, err := s.run(ctx, getScript, calls)
		if err != nil {
			return err
		}
		for _, text := range texts {
			s.apply(pools, text)
		}
	}
	return nil
}
