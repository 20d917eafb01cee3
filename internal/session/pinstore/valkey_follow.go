package pinstore

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/valkey-io/valkey-go"
	"golang.org/x/time/rate"
)

const (
	// checkEvery is how soon a replica notices that the server has lost its data, or takes no writes.
	checkEvery = 250 * time.Millisecond
	// refillQuiet is how long a replica that starts waits for the next pin that others write back.
	refillQuiet = time.Second
	// refillTakes is the age up to which a mark may mean that they have not finished.
	refillTakes = time.Minute
)

var (
	errUnsubscribed = errors.New("the server ended the subscription")
	errOtherSpace   = errors.New("another cluster has taken the prefix")
)

func (s *valkeyStore) start(ctx context.Context, cluster Cluster, pools Pools, lost func(error, call)) error {
	life, stop := context.WithCancel(context.Background())
	s.stop, s.cluster = stop, cluster
	first := make(chan error, 1)
	s.follower.Go(func() {
		starting := true
		started := func(err error) {
			if starting {
				starting = false
				first <- err
			}
		}
		refusals := rate.Sometimes{Interval: time.Minute}
		for attempt := 0; life.Err() == nil; attempt++ {
			err := s.follow(life, pools, attempt, starting, func() { started(nil) })
			refused := refusal(s.address.name, err)
			switch {
			case life.Err() != nil:
				return
			case starting && refused != nil:
				started(refused)
				return
			case starting && attempt+1 < len(s.address.client.InitAddress):
				continue
			case refused != nil:
				refusals.Do(func() { s.log.Error("the pin store answers, but cannot be used", "cause", refused) })
			}
			lost(cmp.Or(refused, err), s.ping)
			started(nil)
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

// follow mirrors the store for as long as one client works. The next attempt makes
// another, which finds a new primary. It subscribes before it reads, so that no
// change falls between the two.
func (s *valkeyStore) follow(ctx context.Context, pools Pools, attempt int, starting bool, loaded func()) error {
	client, err := s.address.dial(attempt)
	if err != nil {
		return err
	}
	var tasks sync.WaitGroup
	defer tasks.Wait()
	defer client.Close()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)

	c := &connection{client: client}
	var m mark
	if c.layout, m, err = s.check(ctx, client); err != nil {
		return err
	}
	subscribed := make(chan struct{})
	confirm := sync.OnceFunc(func() { close(subscribed) })
	tasks.Go(func() {
		hooked := valkey.WithOnSubscriptionHook(ctx, func(valkey.PubSubSubscription) { confirm() })
		err := client.Receive(hooked, client.B().Subscribe().Channel(c.layout.channel, c.layout.replicas).Build(), func(m valkey.PubSubMessage) {
			if m.Channel == c.layout.channel {
				s.apply(c, pools, m.Message)
			} else if reply := s.others.hear(m.Message, pools); reply != "" {
				// Its answer comes on this connection, behind messages that only this callback takes.
				tasks.Go(func() { _ = c.publish(ctx, reply) })
			}
		})
		cancel(cmp.Or(err, errUnsubscribed))
	})
	select {
	case <-subscribed:
	case <-ctx.Done():
		return context.Cause(ctx)
	}

	// The server may have restarted empty, or be a replica that missed the last writes.
	resync(pools)
	s.others.greet(ctx, c)
	s.connection.Store(c)
	defer s.connection.Store(nil)
	tasks.Go(func() { cancel(s.watch(ctx, c, m, pools)) })
	if err = s.load(ctx, c, pools); err == nil && starting {
		err = s.awaitRefill(ctx, c, m)
	}
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	loaded()
	<-ctx.Done()
	return context.Cause(ctx)
}

func resync(pools Pools) {
	for _, pool := range pools.All() {
		pool.Resync()
	}
}

func (s *valkeyStore) check(ctx context.Context, client valkey.Client) (layout, mark, error) {
	ctx, cancel := context.WithTimeout(ctx, s.address.timeout*batchPatience)
	defer cancel()
	l, m, err := s.locate(ctx, client)
	if err == nil {
		s.answered()
	}
	return l, m, err
}

// watch has the pins written back whenever the mark changes.
func (s *valkeyStore) watch(ctx context.Context, c *connection, last mark, pools Pools) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(checkEvery):
		}
		switch l, m, err := s.check(ctx, c.client); {
		case err != nil:
			return err
		case l != c.layout:
			return errOtherSpace
		case m != last:
			s.log.Warn("the pin store may have lost pins; writing them back", "store", s.address.name)
			resync(pools)
			last = m
		}
		s.others.greet(ctx, c)
	}
}

// awaitRefill lets running replicas write back what the server lacks, so that one
// that starts does not place their keys anew.
func (s *valkeyStore) awaitRefill(ctx context.Context, c *connection, m mark) error {
	evicted := s.evicts(ctx, c.client)
	if !evicted && time.Since(time.UnixMicro(m.made)) > refillTakes {
		return nil
	}
	// In a cluster this counts one node's subscribers, and says nothing.
	listeners, err := c.client.Do(ctx, c.client.B().Publish().Channel(c.layout.channel).Message("").Build()).AsInt64()
	if err != nil || listeners < 2 && c.client.Mode() != valkey.ClientModeCluster {
		return err
	}
	since := time.Now()
	if c.startedAt.Store(since.UnixMicro()); evicted {
		if _, _, err := s.readMark(ctx, c.client, c.layout, true, true); err != nil {
			return err
		}
	}
	defer c.startedAt.Store(0)
	for seen := int64(-1); seen != c.refilled.Load(); {
		seen = c.refilled.Load()
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(refillQuiet):
		}
	}
	return nil
}

// evicts reports whether the server has dropped keys to make room, if it will say.
func (s *valkeyStore) evicts(ctx context.Context, client valkey.Client) bool {
	for _, node := range client.Nodes() {
		info, _ := node.Do(ctx, node.B().Info().Section("stats").Build()).ToString()
		if strings.Contains(info, "\nevicted_keys:") && !strings.Contains(info, "\nevicted_keys:0") {
			s.log.Warn("the pin store has evicted keys; set its maxmemory-policy to noeviction", "store", s.address.name)
			return true
		}
	}
	return false
}

func (s *valkeyStore) apply(c *connection, pools Pools, text string) {
	switch n, err := c.layout.parseNotice(text); {
	case text == "": // it expired between the scan and the read
	case err != nil:
		s.log.Debug("ignoring a Valkey key", "cause", err)
	case n.deleted:
		pools.Pool(n.pool).Forget(n.pin.Key, n.pin.Placed)
	default:
		pool := pools.Pool(n.pool)
		// Cookie sessions do not count: they need no pin, and old ones reach the store all the time.
		pins := pool.Stats().Pins
		if pool.Observe(n.pin); n.pin.Placed.UnixMicro() < c.startedAt.Load() && pool.Stats().Pins > pins {
			c.refilled.Add(1)
		}
	}
}
