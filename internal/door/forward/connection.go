package forward

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"limpet.dev/limpet/affinity"
)

const (
	minPause = 50 * time.Millisecond
	maxPause = 250 * time.Millisecond
	// A sticky pod is given up after refusing for refusalLimit. It has longer
	// if only the way to it fails, as it does while a kubelet restarts.
	refusalLimit = time.Second
	tunnelLimit  = 5 * time.Second
	// podsAtOnce is how many pods a connection tries before it pauses.
	podsAtOnce = 3
)

// A connection is a client's, on its way to a pod.
type connection struct {
	route *route
	port  Port
	alias *alias // nil unless the address names the pod
	relay relay
	named *affinity.Member // the pod that the user has been told of

	failed  []*affinity.Member
	failing *affinity.Member // for a sticky route, the pod whose dials fail
	since   time.Time
	others  *alternatives // set once another pod is known to work
}

// serve holds a connection until a pod takes it, then relays it.
func (r *route) serve(client *net.TCPConn, port Port, at *alias) {
	c := &connection{route: r, port: port, alias: at, relay: relay{client: client}}
	ctx, cancel := context.WithTimeout(r.door.life, r.door.opts.Wait)
	defer cancel()
	var why string
	for pause := minPause; ctx.Err() == nil; {
		changed := r.pool.Changed()
		m, err := c.attempt(ctx)
		switch {
		case m == nil && len(c.failed) > 0:
		case m == nil:
			why = c.whyNoPod()
			r.problem("wait", "%s; new connections wait up to %v", why, r.door.opts.Wait)
		case err == nil:
			return
		case ctx.Err() != nil && why != "":
		case errors.Is(err, errOutdated):
			continue
		default:
			why = c.describe(m, err)
			next := c.afterFailure(ctx, m, err)
			if next == giveUp {
				r.problem("refused "+port.Name, "%s%s", why, c.otherPorts(m))
				reset(client)
				return
			}
			if !refused(err) || c.portHasWorked() {
				r.problem(m.Name(), "%s; trying again", why)
			}
			if next == tryNow {
				continue
			}
		}
		c.failed = nil
		r.pause(ctx, changed, pause)
		pause = min(2*pause, maxPause)
	}
	if r.door.life.Err() == nil {
		r.problem("timeout", "gave up on a connection after %v (--wait): %s", r.door.opts.Wait, why)
	}
	reset(client)
}

var errOutdated = errors.New("the pod is no longer the one to use")

// attempt tries one pod. After an error, none of the client's bytes have reached it.
func (c *connection) attempt(waiting context.Context) (*affinity.Member, error) {
	r := c.route
	life, end := context.WithCancel(r.door.life)
	defer end()
	m, hold := r.pick(c.port, c.alias, c.failed, end)
	if m == nil {
		return nil, nil
	}
	defer hold.Release()

	dialing, cancel := context.WithCancel(waiting)
	defer cancel()
	defer context.AfterFunc(life, cancel)()
	defer context.AfterFunc(m.Context(), cancel)()
	pod, err := r.door.opts.Dialer.Dial(dialing, m, c.portOn(m))
	if outdated := life.Err() != nil || m.Context().Err() != nil; outdated {
		if err == nil {
			_ = pod.Close()
		}
		return m, errOutdated
	} else if err != nil {
		return m, err
	}

	rec := r.record(m)
	if c.named != m {
		c.named = m
		rec.total.Add(1)
		r.door.console.handling(c.relay.client.LocalAddr().(*net.TCPAddr).Port, m.Name())
	}
	err = c.relay.run(life, pod, rec, func() {
		m.Reached()
		r.mu.Lock()
		defer r.mu.Unlock()
		r.worked[c.port.Name], rec.worked[c.port.Name] = true, true
	})
	switch {
	case c.relay.canRepeat(err):
		return m, err
	case err != nil && life.Err() == nil:
		r.problem("lost "+m.Name(), "a connection to %s ended: %v", m.Name(), err)
	}
	c.relay.close(err)
	return m, nil
}

func (c *connection) portOn(m *affinity.Member) uint16 {
	addr, _ := m.Pod().Addr(c.port.Name)
	return addr.Port()
}

func (c *connection) portHasWorked() bool {
	c.route.mu.Lock()
	defer c.route.mu.Unlock()
	return c.route.worked[c.port.Name]
}

func (c *connection) whyNoPod() string {
	if c.alias == nil {
		return c.route.whyNoPod()
	}
	name := c.alias.podName()
	for _, pod := range c.route.pods() {
		if pod.Name == name && pod.State != affinity.NotReady {
			return name + " has no port " + c.port.Name
		} else if pod.Name == name {
			return name + " is " + pod.Status
		}
	}
	return name + " is gone"
}

func (c *connection) describe(m *affinity.Member, err error) string {
	if refused(err) {
		return fmt.Sprintf("port %d of %s: %v", c.portOn(m), m.Name(), err)
	}
	return fmt.Sprintf("cannot reach %s: %v", m.Name(), err)
}

func (c *connection) otherPorts(m *affinity.Member) string {
	if declared := c.route.declaredBy(m); declared != "" {
		return "; the pod declares " + declared
	}
	return "; the pod declares no port"
}

func (r *route) declaredBy(m *affinity.Member) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.recordLocked(m).pod.Declared
}

func refused(err error) bool {
	var refusal interface {
		error
		Refused() bool
	}
	return errors.As(err, &refusal) && refusal.Refused()
}
