package affinity

import (
	"context"
	"slices"
)

// Replay moves a request's session off the pod from, at that pod's wish, and
// returns where to send the request again: to, or another pod if that is nil. A
// session that has left from already is followed.
func (p *Pool) Replay(ctx context.Context, r Request, from, to *Member) (Choice, error) {
	k := pick{Request: r, mayBlock: true}
	if to != nil {
		if k.to, _ = p.view.Load().serving(to.ID(), nil); k.to == nil {
			return Choice{}, ErrUnavailable
		}
	}
	if to == nil || to.ID() != from.ID() {
		k.Failed, k.leaves = append(slices.Clone(r.Failed), from), from.ID()
	}
	return p.pick(ctx, &k)
}

// admit is [table.admit], unless a replay has named the pod.
func (k *pick) admit(t *table, v *view, b Balance, now tick) (*Member, error) {
	if k.to == nil {
		return t.admit(v, k, b, k.Failed, now)
	}
	k.to.who.sessions[t.kind].Add(1)
	return k.to, nil
}
