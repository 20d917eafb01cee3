package stream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/accesslog"
	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/netio/eventloop"
	"limpet.dev/limpet/internal/upstream/connect"
)

const (
	dialTimeout = 5 * time.Second
	// dialCheck is how often a dial looks whether its pod has gone.
	dialCheck = 250 * time.Millisecond
)

var errNoSuchPod = errors.New("the Service has no such pod")

// pick makes the first dial on the loop, if that takes no waiting. Package connect makes all others.
func (c *call) pick(request affinity.Request) {
	var err error
	c.request = request
	switch c.choice, err = c.pool.TryPick(c.request); {
	case errors.Is(err, affinity.ErrWouldBlock):
		c.dialSession(nil)
	case err != nil:
		c.refuse(err)
	default:
		c.dial()
	}
}

func (c *call) dial() {
	addr, ok := c.choice.Member.Pod().Addr(c.Port)
	if !ok {
		c.dialSession(connect.ErrNoPort)
		return
	}
	var err error
	if len(c.client.Input()) == 0 {
		err = c.client.Fill()
	}
	if err != nil && !eventloop.IsAgain(err) && !errors.Is(err, io.EOF) {
		c.abort()
		return
	}
	switch c.pod, err = c.worker.Dial(addr, err == nil || c.proxyVersion != 0); {
	case errors.Is(err, errors.ErrUnsupported):
		c.dialSession(nil)
	case err != nil:
		c.dialFailed(err)
	default:
		c.pod.Handle(c.wake)
		c.await((*call).awaitPod, dialTimeout)
	}
}

func (c *call) awaitPod() {
	switch err, now := c.pod.DialErr(), c.worker.Now(); {
	case err != nil:
		c.dialFailed(err)
	case !c.pod.Connecting():
		c.choice.Member.Reached()
		c.start()
	case now >= c.deadline || c.choice.Member.Context().Err() != nil:
		c.dialFailed(os.ErrDeadlineExceeded)
	default:
		c.timer.Set(min(now+dialCheck, c.deadline))
	}
}

func (c *call) dialFailed(err error) {
	if c.pod != nil {
		c.pod.Abort()
		c.pod = nil
	}
	addr, _ := c.choice.Member.Pod().Addr(c.Port)
	c.dialSession(&net.OpError{Op: "dial", Net: "tcp", Addr: net.TCPAddrFromAddrPort(addr), Err: err})
}

// dialSession goes on from the choice, if there is one, and from the failure of a dial to it.
func (c *call) dialSession(failure error) {
	c.dialAside(func(ctx context.Context) (pod *net.TCPConn, err error) {
		retry := connect.Retry{Pool: c.pool, Port: c.Port, Request: c.request}
		switch {
		case c.choice.Member == nil:
			c.choice, err = c.pool.Pick(ctx, c.request)
		case failure != nil && len(c.choice.Member.Pod().Endpoints) == 1: // else its other addresses are still to be tried
			c.choice, err = retry.Next(ctx, c.choice, failure)
		}
		if err == nil {
			pod, c.choice, err = retry.Dial(ctx, c.choice, dialTimeout)
		}
		return pod, err
	})
}

func (c *call) dialNamedPod(ctx context.Context) (*net.TCPConn, error) {
	m, _ := c.Pod.Find(c.pool, c.serverName, "")
	if m == nil {
		return nil, fmt.Errorf("%.100q: %w", c.serverName, errNoSuchPod)
	}
	if m.Pod().State == affinity.NotReady {
		return nil, fmt.Errorf("pod %s is not ready", m.Name())
	}
	c.request, c.choice = affinity.Request{Mode: affinity.Direct}, affinity.Choice{Member: m, Reason: accesslog.ReasonNamed}
	return connect.Dial(ctx, m, c.Port, dialTimeout)
}

// dialAside dials on a goroutine, which may wait.
func (c *call) dialAside(dial func(context.Context) (*net.TCPConn, error)) {
	c.step, c.dialing = nil, true
	c.timer.Stop()
	c.door.work.Go(func() {
		defer panics.Stream.Recover(func() { c.post((*call).abort) })
		conn, err := dial(c.door.ctx)
		if err != nil {
			c.post(func(c *call) {
				c.dialing = false
				c.refuse(err)
			})
			return
		}
		c.worker.Post(func() {
			c.dialing = false
			switch c.pod, err = c.worker.Adopt(&eventloop.Conn{Conn: conn}, nil); {
			case err != nil:
				c.fail(overloaded, err)
				c.abort()
			case c.ended:
				c.pod.Reset()
			default:
				c.pod.Handle(c.wake)
				c.run((*call).start)
			}
		})
	})
}

// refuse ends a call that has no pod. A passthrough's client is told why.
func (c *call) refuse(err error) {
	if why, counts := reasonOf(err); counts {
		c.fail(why, err)
	}
	switch {
	case c.serverName == "":
		c.abort()
	case errors.Is(err, errNoSuchPod):
		c.turnAway(alert(unrecognizedName))
	default:
		c.turnAway(alert(internalError))
	}
}
