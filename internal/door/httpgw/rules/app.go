package rules

// The application's side: a pod is told of its sessions, and may claim, release or move them.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/appheader"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/upstream/connect"
)

var (
	badAppHeader   = &refusal{502, "bad-app-header", "the pod gave the gateway an instruction that is not valid"}
	replayFailed   = &refusal{503, "replay-failed", "the pod turned the request away, and no other has taken it"}
	replayTooLarge = &refusal{503, "replay-too-large", "the session has moved, and the request's body was too large to keep; send it again"}

	errSecondReplay = errors.New("a second pod asked for a replay")
)

// tellPod says in the request what its session is to the chosen pod.
func (x *Exchange) tellPod() {
	h, start := &x.req.Head.Header, len(x.req.Buf)
	h.Del(message.LimpetAffinity)
	if x.req.Buf = appheader.AppendAffinity(x.req.Buf, &x.choice); len(x.req.Buf) > start {
		h.Add(text.Bytes(message.LimpetAffinity), x.req.Since(start))
	}
}

// MayReplay reports whether the pod of a forwarded exchange may ask for its request to be sent to another.
func (x *Exchange) MayReplay() bool { return x.backend.AppHeaders && !x.replayed }

// Obey is given the fields that the pod's final or 101 response has for Limpet, if any, before
// [Exchange.Response]. It returns Forward to go on with the response, Reply or Replay.
func (x *Exchange) Obey(fields message.Header) Step {
	if !x.backend.AppHeaders {
		x.warn("a pod's header for Limpet is ignored", "fix", `give its Service the annotation limpet.dev/app-headers: "true"`)
		return Forward
	}
	w, err := appheader.Parse(fields)
	switch {
	case err != nil: // the client must not be given an id that leads to the wrong pod
		return x.refuse(badAppHeader, err)
	case w.Replay && x.replayed:
		return x.refuse(replayFailed, errSecondReplay)
	}
	if x.wishes = &w; w.ReleaseOwn || len(w.Releases)+len(w.Claims) > 0 {
		x.beforeSending(x.releaseAndClaim)
	}
	if w.Replay {
		x.replayed = true
		return Replay
	}
	return Forward
}

// releaseAndClaim works in that order. The pod counts on it, so it goes on if the client leaves.
func (x *Exchange) releaseAndClaim(ctx context.Context) Step {
	ctx = context.WithoutCancel(ctx)
	b, w := x.backend, x.wishes
	for _, c := range w.Claims {
		x.giveAway(ctx, c)
	}
	if own := x.retry.Request; w.ReleaseOwn {
		own.Handshake = false // the pod may end a session of any kind
		b.pool.End(ctx, own, x.Member)
	}
	for _, value := range w.Releases {
		b.pool.End(ctx, affinity.Request{Mode: affinity.Pinned, Key: b.pool.KeyOf(text.Bytes(value), false)}, x.Member)
	}
	for _, c := range w.Claims {
		key, to, r := b.pool.KeyOf(text.Bytes(c.Value), false), x.Member, x.retry.Request
		if r.Timeout = b.Policy.Timeout; c.Pod != "" {
			to = b.pool.ByLabel(c.Pod)
		}
		switch {
		case to == nil:
			x.warn("a claim names a pod that the Service does not have", "key", key, "to", fmt.Sprintf("%.100s", c.Pod))
		case !b.pool.Claim(ctx, r, key, x.Member, to):
			x.warn("a claim was refused: another pod has the key, the pod cannot serve, or there is no room for pins", "key", key, "to", to.Name())
		case to == x.Member && !w.Replay:
			x.joinSession(key, false)
		}
	}
	return next
}

// giveAway moves a value that the pod both releases and claims for another. The release and the claim then change nothing.
func (x *Exchange) giveAway(ctx context.Context, c appheader.Claim) {
	pool, w, r := x.backend.pool, x.wishes, &x.retry.Request
	key, to := pool.KeyOf(text.Bytes(c.Value), false), pool.ByLabel(c.Pod)
	own := key == r.Key
	if to == nil || to == x.Member || (!own || !w.ReleaseOwn) && !slices.Contains(w.Releases, c.Value) {
		return
	}
	// The move closes the session's connections, but must not cut the answer that asks for it.
	spared := own && !x.lasting && !w.Replay
	if spared {
		x.release()
		defer x.rehold()
	}
	if pool.Give(ctx, key, x.Member, to) && spared {
		*r = affinity.Request{Mode: affinity.Keyless}
	}
}

// Replay follows the step of that name. It moves the session, and returns Forward, or
// Reply if that fails or the door has not kept the body. It blocks.
func (x *Exchange) Replay(ctx context.Context, hasBody bool) Step {
	x.release() // or the move would close this request's own connection
	x.Commit(ctx)
	b, r, name := x.backend, x.retry.Request, x.wishes.ReplayPod
	x.wishes = nil
	var to *affinity.Member
	if name != "" {
		if to = b.pool.ByLabel(name); to == nil {
			return x.refuse(replayFailed, fmt.Errorf("the Service has no pod %.100q", name))
		}
	}
	r.Ticket = x.choice.Ticket
	choice, err := b.pool.Replay(ctx, r, x.Member, to)
	if err != nil {
		return x.refuse(replayFailed, err)
	}
	r.Ticket = cmp.Or(choice.Ticket, r.Ticket)
	x.retry = connect.Retry{Pool: b.pool, Port: b.Port, Request: r}
	if x.turnTo(choice); hasBody {
		return Forward
	}
	x.refuse(replayTooLarge, nil)
	issue{}.respond(x, x.Status, &x.Header)
	return Reply
}
