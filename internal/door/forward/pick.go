package forward

import (
	"fmt"
	"slices"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/display"
)

func (r *route) sticky() bool { return r.request.Mode == affinity.Pinned }

// lacking returns the members that do not have all of these ports.
func (r *route) lacking(ports ...Port) []*affinity.Member {
	var members []*affinity.Member
	for _, m := range r.pool.Members() {
		if missingPort(m.Pod(), ports) != "" {
			members = append(members, m)
		}
	}
	return members
}

func missingPort(pod *affinity.Pod, ports []Port) string {
	for _, port := range ports {
		if _, ok := pod.Addr(port.Name); !ok {
			return port.Name
		}
	}
	return ""
}

// pick returns the pod for a connection, or nil, and counts the connection on
// it. If the route moves to another pod, moved is called.
func (r *route) pick(port Port, at *alias, failed []*affinity.Member, moved func()) (*affinity.Member, *affinity.Hold) {
	request := r.request
	if r.sticky() {
		request.Failed = append(r.lacking(r.Ports...), failed...)
	} else {
		request.Failed = append(r.lacking(port), failed...)
	}

	var m *affinity.Member
	switch {
	case at != nil:
		m = r.pool.Member(affinity.IDOf(at.podName()))
		if m != nil && (m.Pod().State == affinity.NotReady || slices.Contains(request.Failed, m)) {
			m = nil
		}
	case r.door.opts.Balance == LeastConn:
		r.picking.Lock()
		defer r.picking.Unlock()
		m = r.leastBusy(request.Failed)
	default:
		if m = r.awaited(request); m == nil {
			choice, _ := r.pool.TryPick(request) // every error means that there is no pod just now
			m = choice.Member
		}
	}
	if m == nil {
		return nil, nil
	}
	return m, r.pool.Hold(request, m, moved)
}

// awaited returns a sticky route's pod if it has only just stopped being ready. A
// tunnel cannot be probed, so the connection itself finds out whether it still serves.
func (r *route) awaited(request affinity.Request) *affinity.Member {
	pin, ok := r.pool.Lookup(request.Key)
	m := r.pool.Member(affinity.IDOf(pin.Pod))
	if !ok || m == nil || !r.pool.Awaits(m.ID()) || m.Pod().Terminating || slices.Contains(request.Failed, m) {
		return nil
	}
	return m
}

// leastBusy takes equals in turn, so that short connections spread too.
func (r *route) leastBusy(failed []*affinity.Member) *affinity.Member {
	var least []*affinity.Member
	var lowest int
	for _, m := range r.openMembers() {
		load := m.Connections()
		if m.Suspected() {
			load += maxConnections
		}
		switch {
		case slices.Contains(failed, m):
		case least == nil || load < lowest:
			least, lowest = append(least[:0], m), load
		case load == lowest:
			least = append(least, m)
		}
	}
	if least == nil {
		return nil
	}
	r.turn++
	return least[r.turn%len(least)]
}

// openMembers returns those that take new sessions: the ready ones, or else the draining.
func (r *route) openMembers() []*affinity.Member {
	for _, state := range []affinity.State{affinity.Ready, affinity.Draining} {
		other := func(m *affinity.Member) bool { return m.Pod().State != state }
		if open := slices.DeleteFunc(slices.Clone(r.pool.Members()), other); len(open) > 0 {
			return open
		}
	}
	return nil
}

func (r *route) use(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inUse = name
}

func (r *route) moved(move affinity.Move) {
	r.use(move.To)
	cause := "cannot be reached"
	if move.Cause == affinity.CauseGone {
		cause = "is gone"
	} else if move.Cause == affinity.CauseNotReady {
		cause = "is not ready"
	} else if m := r.pool.Member(affinity.IDOf(move.From)); m != nil && missingPort(m.Pod(), r.Ports) != "" {
		cause = "has no port " + missingPort(m.Pod(), r.Ports)
	}
	r.say("moved from %s to %s, because %[1]s %[3]s", move.From, move.To, cause)
}

// choice says which pods are used, and why.
func (r *route) choice(m *affinity.Member, pods []Pod) string {
	var names []string
	for _, open := range r.openMembers() {
		names = append(names, open.Name())
	}
	among := display.Count(len(names), "ready pod")
	if m.Pod().State != affinity.Ready {
		among = display.Count(len(names), "pod") + " that can serve though none is ready"
	}
	switch {
	case !r.sticky():
		return fmt.Sprintf("%s over %s: %s", r.door.opts.Balance, among, display.List(names))
	case r.door.opts.Key != "":
		return fmt.Sprintf("using %s, where the key is placed among %s", m.Name(), among)
	case len(pods) == 1:
		return fmt.Sprintf("using %s, the only pod, which is %s", m.Name(), pods[0].Status)
	default:
		return fmt.Sprintf("using %s, chosen at random among %s, until it cannot serve", m.Name(), among)
	}
}

func (r *route) whyNoPod() string {
	var states []string
	for _, pod := range r.pods() {
		if port := missingPort(&pod.Pod, r.Ports); port != "" {
			states = append(states, pod.Name+" has no port "+port)
		} else {
			states = append(states, pod.Name+" is "+pod.Status)
		}
	}
	if states == nil {
		return "no ready pod: " + r.Source.WhyEmpty()
	}
	return "no ready pod: " + display.List(states)
}
