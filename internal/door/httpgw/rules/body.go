package rules

var noBufferRoom = &refusal{503, "buffer-full", "there is no room to buffer the request body"}

// admit goes on with a request that has passed its guard. A body is buffered before
// a pod is picked, since the pod may be gone by the end of a slow upload.
func (x *Exchange) admit() Step {
	if x.req.ContentLength < 0 && x.BuffersBodies() {
		x.MaxBody = x.rule.Filters.MaxBody
		return Buffer
	}
	return x.choose()
}

// Buffered does the rest of [Exchange.Begin] once the request has its ContentLength. It never blocks.
func (x *Exchange) Buffered() Step {
	x.ctx = nil
	return x.choose()
}

// NoBufferRoom fills in the answer to a request whose body could not be kept.
func (x *Exchange) NoBufferRoom(err error) {
	x.refuse(noBufferRoom, err)
	x.addReplyField("Retry-After", "1")
}

// BuffersBodies reports whether the door, and not the pod, asks for the body of a routed request.
func (x *Exchange) BuffersBodies() bool { return x.rule.Filters.BufferBody }

// PlainHeaderNames reports whether a routed request's trailer must lose its odd names, as its header has.
func (x *Exchange) PlainHeaderNames() bool { return x.rule.Filters.PlainHeaderNames }

// Namespace returns that of a routed request's rule.
func (x *Exchange) Namespace() string { return x.rule.Owner.Namespace }
