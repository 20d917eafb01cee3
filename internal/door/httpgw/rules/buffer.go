package rules

var noBufferRoom = &refusal{503, "buffer-full", "there is no room to buffer the request body"}

// A bodyLimit refuses a body that is known to be too large. The door counts the others.
type bodyLimit int64

func newBodyLimit(r *rule) stage { return when(r.Filters.MaxBody > 0, bodyLimit(r.Filters.MaxBody)) }

func (limit bodyLimit) run(x *Exchange) Step {
	if x.req.Head.ContentLength > int64(limit) {
		return x.refuse(bodyTooLarge, nil)
	}
	return next
}

// buffer waits for the whole of a body of unknown length. It comes before the pick,
// since the pod may be gone by the end of a slow upload.
type buffer struct{}

func newBuffer(r *rule) stage { return when(r.Filters.BufferBody, buffer{}) }

func (b buffer) run(x *Exchange) Step {
	if x.req.Head.ContentLength >= 0 {
		return next
	}
	return x.awaitBody(b)
}

func (buffer) read([]byte) bool    { return false }
func (buffer) done(*Exchange) Step { return next }

// NoBufferRoom fills in the answer to a request whose body could not be kept.
func (x *Exchange) NoBufferRoom(err error) {
	x.refuse(noBufferRoom, err)
	x.addReplyField("Retry-After", "1")
}

// BuffersBodies reports whether the door, and not the pod, asks for the body of a routed request.
func (x *Exchange) BuffersBodies() bool { return x.rule.Filters.BufferBody }

// Namespace returns that of a routed request's rule.
func (x *Exchange) Namespace() string { return x.rule.Owner.Namespace }
