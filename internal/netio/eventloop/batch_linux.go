package eventloop

import "golang.org/x/sys/unix"

// minBatch is how many operations make a batch cheaper than a system call for each.
const minBatch = 4

// readAhead reads, in few system calls, from the sockets that have just got input.
// Whatever it leaves out, they read for themselves.
func (e *epoll) readAhead(l *Loop) {
	if len(e.batch) >= minBatch && !l.Pressed() {
		for _, k := range e.batch {
			k.ahead.mem = l.buffers.get(smallRead)
			e.aio.add(aioRead, k.fd, k.ahead.mem[:smallRead])
		}
		e.aio.submit(e.results[:])
		for i, k := range e.batch {
			switch result := e.results[i]; {
			case result > 0:
				k.ahead.mem, k.drained = k.ahead.mem[:result], result < smallRead
				continue
			case result < 0 && result != notRun && result != -int32(unix.EAGAIN):
				k.failure = unix.Errno(-result) // the kernel tells it only once
			}
			k.ahead.Free(l)
		}
	}
	e.endBatch()
}

// sendAll sends the sockets' output in few system calls. Whatever it leaves, they send themselves.
func (e *epoll) sendAll(sockets []*Socket) {
	if e.aio == nil || len(sockets) < minBatch {
		return
	}
	for _, s := range sockets {
		if k, ok := s.link.(*fdLink); ok && s.writable && s.spliced == nil && s.out.Len() > 0 && s.shut == open {
			k.beforeWrite()
			e.aio.add(aioWrite, k.fd, s.out.Bytes())
			if e.batch = append(e.batch, k); len(e.batch) == maxBatch {
				e.sendBatch()
			}
		}
	}
	if len(e.batch) > 0 {
		e.sendBatch()
	}
}

func (e *epoll) sendBatch() {
	e.aio.submit(e.results[:])
	for i, k := range e.batch {
		switch s, result := k.socket, e.results[i]; {
		case result >= 0:
			s.sent(int(result), s.out.Len())
			s.out.Drop(s.loop, int(result))
		case result != notRun && result != -int32(unix.EAGAIN):
			s.fail(unix.Errno(-result))
		}
	}
	e.endBatch()
}

func (e *epoll) endBatch() {
	clear(e.batch)
	e.batch = e.batch[:0]
}
