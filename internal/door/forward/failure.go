package forward

import (
	"context"
	"slices"
	"time"

	"limpet.dev/limpet/affinity"
)

// A next is what a connection does after a failed attempt.
type next uint8

const (
	tryLater next = iota
	tryNow
	giveUp
)

// alternatives is the outcome of a look at the other pods, which found one that works.
type alternatives struct {
	broken []*affinity.Member
}

func (c *connection) afterFailure(ctx context.Context, m *affinity.Member, err error) next {
	if c.since.IsZero() || c.route.sticky() && c.failing != m {
		c.failing, c.since, c.others = m, time.Now(), nil
	}
	limit := tunnelLimit
	if refused(err) {
		limit = refusalLimit
	}
	overdue := time.Since(c.since) >= limit

	switch {
	case c.alias != nil:
	case !c.route.sticky():
		m.Suspect()
		if c.failed = append(c.failed, m); len(c.failed) < podsAtOnce && len(c.failed) < len(c.route.openMembers()) {
			return tryNow
		}
	case c.others != nil:
		// The pod failed both before and after another was seen to work, so the
		// fault is its own, not the API server's or the credentials'.
		c.failed, c.others = append(c.others.broken, m), nil
		return tryNow
	case m.Pod().Terminating && refused(err) && !slices.Contains(c.failed, m):
		c.failed = append(c.failed, m)
		return tryNow
	case m.Pod().Terminating || overdue && !c.servesOthers(m):
		if c.others = c.findAlternative(ctx, m, refused(err)); c.others != nil {
			return tryNow
		}
	}
	// Waiting heals what has worked. A port that never has is more likely a wrong one.
	if overdue && refused(err) && !m.Pod().Terminating && !c.portHasWorked() {
		return giveUp
	}
	return tryLater
}

// servesOthers reports whether the pod is of use in spite of this port: one
// that is closed must not move a database session on another.
func (c *connection) servesOthers(m *affinity.Member) bool {
	c.route.mu.Lock()
	defer c.route.mu.Unlock()
	rec := c.route.recordLocked(m)
	return rec.talking.Load() > 0 || len(rec.worked) > 0 && !rec.worked[c.port.Name]
}

// findAlternative returns nil unless another pod can do what m cannot.
func (c *connection) findAlternative(ctx context.Context, m *affinity.Member, portRefused bool) *alternatives {
	found, lacking := &alternatives{}, c.route.lacking(c.route.Ports...)
	for _, other := range c.route.openMembers() {
		switch {
		case other == m || slices.Contains(lacking, other):
		case portRefused && c.listens(ctx, other), !portRefused && c.route.door.opts.Dialer.Reach(ctx, other) == nil:
			return found
		default:
			if found.broken = append(found.broken, other); len(found.broken) == podsAtOnce {
				return nil
			}
		}
	}
	return nil
}

// listens opens an empty connection. Nothing confirms one, but a refusal takes
// about as long as the dial did.
func (c *connection) listens(ctx context.Context, m *affinity.Member) bool {
	began := time.Now()
	conn, err := c.route.door.opts.Dialer.Dial(ctx, m, c.portOn(m))
	if err != nil {
		return false
	}
	defer conn.Close()
	_ = conn.SetReadDeadline(time.Now().Add(time.Since(began) + 200*time.Millisecond))
	_, err = conn.Read(make([]byte, 1))
	return !refused(err)
}
