package rules

import (
	"context"
	"io"
	"slices"

	"limpet.dev/limpet/internal/door/httpgw/coding"
	"limpet.dev/limpet/internal/door/httpgw/scan"
)

var noBufferRoom = &refusal{503, "buffer-full", "there is no room to buffer the body"}

// A bodyLimit refuses a body that is known to be too large. The door counts the others.
type bodyLimit int64

func newBodyLimit(r *rule) stage { return when(r.Filters.MaxBody > 0, bodyLimit(r.Filters.MaxBody)) }

func (limit bodyLimit) run(x *Exchange) Step {
	if x.req.Head.ContentLength > int64(limit) {
		return x.refuse(bodyTooLarge, nil)
	}
	return next
}

// buffer waits for as much of a body as the rule needs: up to its key, or all of one whose
// length is unknown. It comes before the pick, since the pod may be gone by the end of a slow upload.
type buffer struct{ engineIO bool }

func newBuffer(r *rule) stage {
	engineIO := slices.ContainsFunc(r.backends, (*backend).servesEngineIO)
	return when(r.Filters.BufferBody || len(r.bodyFields) > 0 || engineIO, buffer{engineIO})
}

// bodyState is what is wanted of a request's body, and what has been seen of it.
type bodyState struct {
	wantsAll, wantsKey, wantsClose bool
	coding                         coding.Coding
	// sent counts the bytes that were looked at for the key, and searched what those held.
	sent, searched int64
	close          scan.EngineIOClose
}

func (b buffer) run(x *Exchange) Step {
	s, length := &x.body, x.req.Head.ContentLength
	if length == 0 {
		return next
	}
	s.wantsAll = x.rule.Filters.BufferBody && length < 0
	s.wantsClose = b.engineIO && length <= scan.MaxClosing && x.isEngineIO()
	if len(x.rule.bodyFields) > 0 && !x.beginBodyKey() {
		x.refuse(unknownEncoding, nil)
		x.addReplyField("Accept-Encoding", coding.Known)
		return Reply
	}
	if !s.wantsAll && !s.wantsKey && !s.wantsClose {
		return next
	}
	x.MaxBody = x.rule.Filters.MaxBody
	return Buffer
}

// ReadBody follows Buffer. It is given each piece once, and keeps none. It reports whether
// the rest of the body can wait for the pod.
func (x *Exchange) ReadBody(piece []byte) (enough bool) {
	s := &x.body
	if s.wantsClose {
		s.wantsClose = !s.close.Feed(piece)
	}
	if s.wantsKey {
		if s.sent += int64(len(piece)); s.coding == coding.Identity {
			x.searchBody(piece)
		}
		if s.wantsKey && s.sent > maxKeyBody {
			return true
		}
	}
	return !s.wantsAll && !s.wantsKey && !s.wantsClose
}

// AwaitsKey reports whether the body that is being buffered has yet to show the request's key.
func (x *Exchange) AwaitsKey() bool { return x.body.wantsKey }

// Buffered follows enough of the body, or all of it. kept has what was read, and is
// used only before the next step that is not Wait. It never blocks.
func (x *Exchange) Buffered(kept io.ReaderAt) Step {
	if x.body.wantsKey && x.body.coding != coding.Identity {
		return x.wait(func(ctx context.Context) Step { return x.searchCompressed(ctx, kept) })
	}
	return x.run(x.endBodyKey())
}

// NoBufferRoom fills in the answer to a request whose body could not be kept.
func (x *Exchange) NoBufferRoom(err error) { x.refuse(noBufferRoom, err) }

// BuffersBodies reports whether the door, and not the pod, asks for the body of a routed request.
func (x *Exchange) BuffersBodies() bool { return x.rule.Filters.BufferBody }

// Namespace returns that of a routed request's rule.
func (x *Exchange) Namespace() string { return x.rule.Owner.Namespace }
