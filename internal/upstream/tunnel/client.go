package tunnel

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"
)

const openTimeout = 10 * time.Second

var (
	errForgotten = errors.New("the pod's tunnels were closed")
	errTimeout   = errors.New("no tunnel after " + openTimeout.String())
	errStale     = errors.New("an idle tunnel did not answer")
)

// A Client dials pods over tunnels that it reuses. For each pod that it has
// dialled it keeps one open ahead of need, until [Client.Forget]. It is safe
// for concurrent use.
type Client struct {
	upgrader   upgrader
	pingPeriod time.Duration
	life       context.Context
	end        context.CancelCauseFunc

	mu   sync.Mutex
	pods map[Pod]*pool
}

// NewClient returns a client that calls config for each new tunnel, so that
// credentials can change.
func NewClient(config func() *rest.Config) *Client {
	c := &Client{upgrader: upgrader{config: config}, pingPeriod: defaultPingPeriod, pods: map[Pod]*pool{}}
	c.life, c.end = context.WithCancelCause(context.Background())
	return c
}

// Dial is the function [Dial] over a tunnel that may have been used before.
func (c *Client) Dial(ctx context.Context, pod Pod, port uint16) (*Conn, error) {
	s := c.poolOf(pod)
	for {
		l, used, err := s.take(ctx)
		if err != nil {
			return nil, err
		}
		// An idle tunnel may have died since its last ping, as when a laptop sleeps.
		timeout, cause := openTimeout, errTimeout
		if used {
			timeout, cause = max(time.Second, 2*l.handshake), errStale
		}
		attempt, cancel := context.WithTimeoutCause(ctx, timeout, cause)
		conn, err := l.connect(attempt, port)
		cancel()
		if err == nil || ctx.Err() != nil || !used {
			return conn, err
		}
		s.dropIdle() // what ended one has likely ended all
	}
}

// Reach opens a new tunnel to the pod, which shows that the API server, the
// credentials and the pod's node all work, and keeps it for the next dial.
func (c *Client) Reach(ctx context.Context, pod Pod) error {
	s := c.poolOf(pod)
	l, err := s.open(ctx)
	if err == nil {
		s.keep(l)
	}
	return err
}

// Prepare opens tunnels until n dials at once need not wait for one. As with any
// that are unused, all but one close after a while. If one cannot be opened, the unused
// close at once: a gateway may limit a user's tunnels, and other commands need theirs.
func (c *Client) Prepare(ctx context.Context, pod Pod, n int) {
	s := c.poolOf(pod)
	var supplies errgroup.Group
	s.mu.Lock()
	for ; s.opening < min(n-len(s.idle), maxOpening); s.opening++ {
		supplies.Go(func() error { return s.supply(ctx) })
	}
	s.mu.Unlock()
	if supplies.Wait() != nil {
		s.dropIdle()
	}
}

// Forget closes the pod's unused tunnels, and the others as they finish.
func (c *Client) Forget(pod Pod) {
	c.mu.Lock()
	s := c.pods[pod]
	delete(c.pods, pod)
	c.mu.Unlock()
	if s != nil {
		s.end(errForgotten)
		s.dropIdle()
	}
}

// Close closes every tunnel, and so every connection.
func (c *Client) Close() { c.end(errRetired) }

func (c *Client) poolOf(pod Pod) *pool {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.pods[pod]
	if s == nil {
		s = &pool{client: c, pod: pod}
		s.life, s.end = context.WithCancelCause(c.life)
		c.pods[pod] = s
	}
	return s
}
