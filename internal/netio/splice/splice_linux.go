package splice

import (
	"time"

	"golang.org/x/sys/unix"

	"limpet.dev/limpet/internal/limits/budget"
)

const (
	// Size is the most that one [Pipe.Fill] moves. A quarter of it costs twice the time for each byte.
	Size = 1 << 20
	// perDoor is half of the pipes of that size that Linux allows an ordinary user.
	perDoor = 32
	// retryAfter spaces out attempts while the kernel refuses. Its limit is on all
	// the user's processes, so a refusal may pass.
	retryAfter = time.Second
)

// A Pool lends one loop its pipes, each only while bytes are in it. When slow
// readers have them all, the other connections must copy. The zero value has none.
type Pool struct {
	idle     []*Pipe
	unopened int
	refused  time.Time
}

// NewPool returns the pool for one of a door's loops.
func NewPool(loops int) Pool {
	const share = 64 // of the descriptors, two to a pipe
	return Pool{unopened: max(min(perDoor, budget.Process().Descriptors/share/2)/loops, 1)}
}

// Get returns an empty pipe, or nil if there is none to be had.
func (pool *Pool) Get() *Pipe {
	if last := len(pool.idle) - 1; last >= 0 {
		p := pool.idle[last]
		pool.idle = pool.idle[:last]
		return p
	}
	if pool.unopened == 0 || time.Since(pool.refused) < retryAfter {
		return nil
	}
	var fds [2]int
	if unix.Pipe2(fds[:], unix.O_NONBLOCK|unix.O_CLOEXEC) == nil {
		p := &Pipe{pool: pool, out: fds[0], in: fds[1]}
		if _, _, errno := unix.RawSyscall(unix.SYS_FCNTL, uintptr(p.in), unix.F_SETPIPE_SZ, Size); errno == 0 {
			pool.unopened--
			return p
		}
		p.close() // a small pipe is slower than copying
	}
	pool.refused = time.Now()
	return nil
}

// Close follows the release of every pipe.
func (pool *Pool) Close() {
	for _, p := range pool.idle {
		p.close()
	}
	*pool = Pool{}
}

// A Pipe holds bytes on their way from one socket to another.
type Pipe struct {
	pool          *Pool
	out, in, held int
}

// Fill takes up to limit bytes from a socket. It stops at urgent data as if there
// were no more, so only a plain read can tell that the stream has ended.
func (p *Pipe) Fill(from, limit int) (int, unix.Errno) {
	n, errno := move(from, p.in, limit)
	p.held += n
	return n, errno
}

// Drain gives a socket all the pipe's bytes, or as many as it took before the error.
func (p *Pipe) Drain(to int) (sent int, errno unix.Errno) {
	for p.held > 0 && errno == 0 {
		var n int
		n, errno = move(p.out, to, p.held)
		p.held, sent = p.held-n, sent+n
	}
	return sent, errno
}

// Release gives the pipe back. Bytes that are still in it reach no other connection.
func (p *Pipe) Release() {
	if p.held == 0 {
		p.pool.idle = append(p.pool.idle, p)
		return
	}
	p.close()
	p.pool.unopened++
}

func (p *Pipe) close() {
	_, _, _ = unix.RawSyscall(unix.SYS_CLOSE, uintptr(p.out), 0, 0)
	_, _, _ = unix.RawSyscall(unix.SYS_CLOSE, uintptr(p.in), 0, 0)
}

func move(from, to, limit int) (int, unix.Errno) {
	for {
		n, _, errno := unix.RawSyscall6(unix.SYS_SPLICE, uintptr(from), 0, uintptr(to), 0, uintptr(limit), unix.SPLICE_F_MOVE|unix.SPLICE_F_NONBLOCK)
		if errno != unix.EINTR {
			return max(int(n), 0), errno
		}
	}
}
