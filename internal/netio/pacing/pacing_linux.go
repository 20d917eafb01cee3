package pacing

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

const (
	turn = time.Millisecond
	// Once woken, the monitor wakes some sixty times in quick succession, so short bursts leave it be.
	wakeMonitorAfter = 20 * time.Millisecond
)

var epoch = time.Now()

// A Burst is a loop's work between two sleeps. The zero value is ready.
type Burst struct{ yielded, woken time.Duration }

// End is called before the loop sleeps.
func (s *Burst) End() { *s = Burst{} }

// Yield is called between pieces of work, and now and then lets other goroutines run.
//
// That does not help those that wait for a socket. While no processor is idle only
// the runtime's monitor thread polls for them, and once all were idle it sleeps until
// the next timer or ordinary system call.
func (s *Burst) Yield() {
	now := time.Since(epoch)
	if s.yielded == 0 {
		s.yielded, s.woken = now, now
	}
	if now-s.woken > wakeMonitorAfter {
		_, _, _ = unix.Syscall(unix.SYS_GETPID, 0, 0, 0)
		s.woken = now
	}
	if now-s.yielded > turn {
		runtime.Gosched()
		s.yielded = time.Since(epoch)
	}
}
