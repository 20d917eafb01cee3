package agent

import (
	"context"
	"errors"
	"time"
)

const (
	guardPeriod = time.Second
	// auditRestFactor keeps reading the whole table to that fraction of the time. Every
	// commit of kube-proxy's makes it due, because generations are not per table.
	auditRestFactor = 500
	// maxAuditGap bounds the time to a repair, and to another try of refused Services.
	maxAuditGap = time.Minute
)

// A watch is what the guard remembers between rounds.
type watch struct {
	suspect            bool // some table has changed since the last audit
	nextAudit, nextTry time.Time
}

// guard puts back what others take out of the table.
func (d *Door) guard(ctx context.Context) {
	ticker := time.NewTicker(guardPeriod)
	defer ticker.Stop()
	w := watch{nextTry: time.Now().Add(maxAuditGap)}
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			d.check(&w, time.Now())
		}
	}
}

func (d *Door) check(w *watch, now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case errors.Is(d.syncErr, errNotStarted):
	case d.syncErr != nil, len(d.served) < len(d.wanted) && now.After(w.nextTry):
		w.nextTry = now.Add(maxAuditGap)
		d.rewrite()
	case d.damaged(w, now):
		d.log.Warn("something else has changed the table, so it is being written again", "table", Table)
		d.metrics.repairs.Inc()
		d.rewrite()
	}
}

// damaged looks at once for what stops all Services, such as a flush, and for the
// rest when an audit is due. What cannot be read now is read in a later round.
func (d *Door) damaged(w *watch, now time.Time) bool {
	generation, err := d.kernel.Generation()
	if err == nil && generation != d.generation {
		d.generation, w.suspect = generation, true
		for _, c := range d.node.baseChains() {
			if rules, err := d.kernel.CountRules(c.Name); err == nil && rules != len(c.Rules) {
				return true
			}
		}
	}
	if !w.suspect || now.Before(w.nextAudit) {
		return false
	}
	start := time.Now()
	have, err := d.kernel.Read()
	intact := err != nil || have.Matches(d.node.whole(inOrder(d.served)))
	w.suspect, w.nextAudit = err != nil, now.Add(min(maxAuditGap, auditRestFactor*time.Since(start)))
	return !intact
}
