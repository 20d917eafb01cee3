package forward

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"limpet.dev/limpet/affinity"
)

// firstBurst is how many connections at once a new command prepares for, over all its
// targets. A browser opens 6, and a database client's pool commonly 10 or 20.
const firstBurst = 24

// listen learns the pods and opens the listeners, so that a port in use is
// reported before any wait for a pod.
func (r *route) listen(ctx context.Context) error {
	first := r.pool.Changed()
	r.door.running.Go(func() { r.Source.Watch(r.door.life, r.update, r.notice) })
	select {
	case <-first:
	case <-ctx.Done():
		return ctx.Err()
	}
	if r.aliases != nil {
		return r.aliases.open()
	}
	for _, port := range r.Ports {
		e, err := bind(r.door.addresses, port)
		if other := unprivileged(port.Local); port.Implied && privileged(err) && other != port.Local {
			r.notice(fmt.Sprintf("local port %d needs more privilege than this user has; using %d", port.Local, other))
			port.Local = other
			e, err = bind(r.door.addresses, port)
		}
		if err != nil {
			return explainBind(err, r.door.addresses, port)
		}
		r.localPorts = append(r.localPorts, e)
		r.door.accept(e, func(client *net.TCPConn) { r.serve(client, port, nil) })
	}
	return nil
}

// announce waits for a pod, checks the right to reach it, and says what is forwarded.
func (r *route) announce(ctx context.Context, deadline time.Time) error {
	m, err := r.awaitPod(ctx, deadline)
	if err != nil {
		return err
	}
	var denied DeniedError
	if err := r.door.opts.Dialer.Reach(ctx, m); errors.As(err, &denied) || ctx.Err() != nil {
		return err
	} else if err != nil {
		r.problem(m.Name(), "cannot reach %s yet: %v", m.Name(), err)
	} else {
		r.prepare(m)
	}

	pods := r.pods()
	if r.aliases != nil {
		if err := r.aliases.announce(pods); err != nil {
			return err
		}
	} else {
		for _, e := range r.localPorts {
			r.door.console.forwarding(e, r.portOn(m.Pod(), e.port))
		}
		r.say("%s", r.choice(m, pods))
	}
	r.releaseNotices()
	r.door.running.Go(func() { r.follow(pods) })
	return nil
}

// prepare shares firstBurst among the pods that the first connections will go to.
// The start does not wait for it.
func (r *route) prepare(reached *affinity.Member) {
	members := []*affinity.Member{reached}
	if !r.sticky() {
		members = r.openMembers()
	}
	for _, m := range members {
		if n := firstBurst / len(r.door.routes) / len(members); n > 0 {
			r.door.running.Go(func() { r.door.opts.Dialer.Prepare(r.door.life, m, n) })
		}
	}
}

// portOn returns a port's number on the pod, or else on any, or else its name.
func (r *route) portOn(pod *affinity.Pod, port Port) string {
	addr, ok := pod.Addr(port.Name)
	for _, m := range r.pool.Members() {
		if !ok {
			addr, ok = m.Pod().Addr(port.Name)
		}
	}
	if !ok {
		return port.Name
	}
	return fmt.Sprint(addr.Port())
}

func (r *route) awaitPod(ctx context.Context, deadline time.Time) (*affinity.Member, error) {
	for said := false; ; said = true {
		changed := r.pool.Changed()
		request := r.request
		if r.sticky() {
			request.Failed = r.lacking(r.Ports...)
		}
		if choice, err := r.pool.TryPick(request); err == nil {
			r.use(choice.Member.Name())
			return choice.Member, nil
		}
		if time.Now().After(deadline) {
			return nil, fmt.Errorf("%s: %s, after %v (--pod-running-timeout)", r.Name, r.whyNoPod(), r.door.opts.StartTimeout)
		}
		if !said {
			r.problem("start", "%s; waiting up to %v", r.whyNoPod(), r.door.opts.StartTimeout)
			r.releaseNotices()
		}
		if !r.pause(ctx, changed, maxPause) {
			return nil, ctx.Err()
		}
	}
}
