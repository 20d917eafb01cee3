package eventloop

// The kernel takes megabytes of output at once, and no more until a third of them have
// left. So writes say little about a slow reader, and the kernel has to be asked.

import "time"

const (
	// watchEvery is how often the kernel is asked while a client's output is on its way.
	watchEvery = 500 * time.Millisecond
	// watchFrom is the output of one turn from which that starts. Less goes without a system call.
	watchFrom = 32 << 10
)

// SentAt returns when the peer last took some output, as far as is known.
func (s *Socket) SentAt() time.Duration { return s.sentAt }

// Written returns where the output ends, as a count of bytes on the wire.
func (s *Socket) Written() int64 { return s.taken + int64(s.Queued()) }

// Delivered returns how much of the output the peer had at the last [Socket.CheckDelivery].
func (s *Socket) Delivered() int64 { return s.delivered }

// CheckDelivery brings [Socket.SentAt] and [Socket.Delivered] up to date. It may make system calls.
func (s *Socket) CheckDelivery() {
	if s.link == nil || s.delivered == s.taken || s.checkedAt == s.loop.now {
		return
	}
	s.checkedAt = s.loop.now
	if delivered := s.taken - s.link.undelivered(); delivered > s.delivered {
		s.delivered = delivered
		if ago, known := s.link.sinceDelivery(); known {
			s.sentAt = max(s.sentAt, s.loop.now-ago)
		}
	}
}

// WatchDelivery has [Owner.Delivering] called now and then, until the peer has all the
// output or has long stopped taking it.
func (s *Socket) WatchDelivery() {
	if s.owner == nil || s.link == nil {
		return
	}
	if s.watch == nil {
		s.watch = new(Timer)
		s.watch.Init(s.loop, s.reportDelivery)
	}
	if s.watch.due == 0 {
		s.watch.Set(s.loop.now + watchEvery)
	}
}

func (s *Socket) reportDelivery() {
	s.loop.WorkFor(s.owner)
	if s.CheckDelivery(); s.Undelivered() && s.loop.now-s.sentAt < flushTimeout {
		s.WatchDelivery()
	}
	s.owner.Delivering()
}

// Undelivered reports whether the peer may lack some of the output.
func (s *Socket) Undelivered() bool { return s.delivered < s.taken || !s.Flushed() }
