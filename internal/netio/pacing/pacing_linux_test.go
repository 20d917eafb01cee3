package pacing

import (
	"os"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"limpet.dev/limpet/test/process"
)

// alarm returns a file that becomes readable after d, by no timer of the runtime's.
func alarm(t *testing.T, d time.Duration) *os.File {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK)
	process.Check(t, err)
	process.Check(t, unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil))
	file := os.NewFile(uintptr(fd), "alarm")
	t.Cleanup(func() { _ = file.Close() })
	return file
}

func TestSocketsAreServedBesideALoopThatNeverSleeps(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	work, other := alarm(t, 100*time.Millisecond), alarm(t, 200*time.Millisecond)
	raw, err := work.SyscallConn()
	process.Check(t, err)
	var over atomic.Bool
	defer over.Store(true)
	go func() {
		var burst Burst
		slept := false
		_ = raw.Read(func(uintptr) bool {
			for slept && !over.Load() {
				burst.Yield()
			}
			slept = true
			return over.Load()
		})
	}()
	// Left alone, the monitor sleeps until this deadline, which is the only timer.
	deadline := time.Now().Add(50 * time.Second)
	process.Check(t, other.SetReadDeadline(deadline))
	if _, err := other.Read(make([]byte, 8)); err != nil || time.Now().After(deadline) {
		t.Errorf("the file was not polled before its deadline: %v", err)
	}
}
