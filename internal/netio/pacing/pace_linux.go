package pacing

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// A loop is crowded when that many sockets had events within a window.
	crowd       = 32
	crowdWindow = 2 * time.Millisecond
	// quickAnswer is the time of a few naps.
	quickAnswer = 250 * time.Microsecond
)

// A Pacer makes a crowded loop nap before it sleeps, as a network card delays its
// interrupts. To be woken for each event costs more than to serve it. It does not nap
// while most pods answer so quickly that their clients would notice.
type Pacer struct {
	window  uint32
	ends    time.Duration
	sockets int
	quick   int // answers in this window, less the slow ones and new connections
	crowded bool
	// slept says that the loop has slept in this window. Only then does the runtime
	// poll for other goroutines, so naps must not take the place of every sleep.
	slept bool
}

// Note counts a socket, which keeps the last window that it was counted in.
func (p *Pacer) Note(counted *uint32) {
	if *counted != p.window {
		*counted = p.window
		p.sockets++
	}
}

// Answered notes how long a pod took to answer.
func (p *Pacer) Answered(after time.Duration) {
	if after < quickAnswer {
		p.quick++
	} else {
		p.quick--
	}
}

// Accepted notes a new connection, which outweighs a quick answer to it. Its client has
// waited for a handshake, and would not notice a nap.
func (p *Pacer) Accepted() { p.quick -= 2 }

// Slept is called when the loop does sleep.
func (p *Pacer) Slept() { p.slept = true }

// Nap is called when the loop has nothing to do, and reports whether it has napped.
// That lasts for the kernel's timer slack, which is 50 µs.
func (p *Pacer) Nap() bool {
	if now := time.Since(epoch); now >= p.ends {
		p.endWindow(now)
	}
	if !p.crowded || !p.slept {
		return false
	}
	least := unix.NsecToTimespec(1)
	_, _, _ = unix.RawSyscall6(unix.SYS_CLOCK_NANOSLEEP, unix.CLOCK_MONOTONIC, 0, uintptr(unsafe.Pointer(&least)), 0, 0, 0)
	return true
}

func (p *Pacer) endWindow(now time.Duration) {
	*p = Pacer{window: p.window + 1, ends: now + crowdWindow, crowded: p.sockets >= crowd && p.quick <= 0 && now < p.ends+crowdWindow}
}
