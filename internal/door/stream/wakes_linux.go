package stream

import "golang.org/x/sys/unix"

// Bulk data costs more for each wake-up than for each byte, so a tunnel is not woken
// for bytes that could only wait behind others.

const (
	streamEvents = unix.EPOLLIN | unix.EPOLLOUT | unix.EPOLLRDHUP | unix.EPOLLPRI | unix.EPOLLET
	// The kernel wakes those who watch for urgent data with every segment.
	mutedEvents = streamEvents &^ (unix.EPOLLIN | unix.EPOLLPRI)
	// restFrom is the least backlog of which half outlasts a wake-up, on a fast link.
	restFrom = 512 << 10
)

// mute stops watching a socket that may have bytes for a receiver that takes none.
func (s *side) mute() {
	if muted := s.readable && (s.muted || !s.other.writable); muted != s.muted {
		s.muted = muted
		s.watch()
	}
}

// watch also has the kernel look at the socket anew, and report what is due.
func (s *side) watch() {
	if s.muted {
		s.loop.listenFor(s.fd, mutedEvents)
	} else {
		s.loop.listenFor(s.fd, streamEvents)
	}
}

// rest makes a socket with a backlog unwritable until it has sent half of that, and
// reports whether it did. No byte is late for it: each is written before its turn to be sent.
func (s *side) rest() bool {
	backlog := unsent(s.fd)
	if backlog < restFrom {
		return false
	}
	setOption(s.fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, backlog) // the kernel wakes at half
	s.resting, s.writable = true, false
	s.watch()
	return true
}

// resume follows the kernel's word that the socket is writable.
func (s *side) resume() {
	if s.writable = true; s.resting {
		s.resting = false
		setOption(s.fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, 0)
	}
}
