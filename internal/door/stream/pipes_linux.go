package stream

import "golang.org/x/sys/unix"

// Linux allows an ordinary user 64 pipes of this size; later ones are small, and
// slower. A quarter of the size costs twice the time for each byte.
const (
	maxPipes = 48
	pipeSize = 1 << 20
)

// A pipe is the kernel's buffer between two splices.
type pipe struct{ out, in, held int }

// A pipePool lends a pipe only while bytes are in it. When slow readers have
// them all, the other connections copy.
type pipePool struct {
	idle     []*pipe
	unopened int
}

// get returns nil if there is none to be had.
func (pool *pipePool) get() *pipe {
	if last := len(pool.idle) - 1; last >= 0 {
		p := pool.idle[last]
		pool.idle = pool.idle[:last]
		return p
	}
	var fds [2]int
	if pool.unopened == 0 || unix.Pipe2(fds[:], unix.O_NONBLOCK|unix.O_CLOEXEC) != nil {
		return nil
	}
	pool.unopened--
	_, _ = unix.FcntlInt(uintptr(fds[0]), unix.F_SETPIPE_SZ, pipeSize)
	return &pipe{out: fds[0], in: fds[1]}
}

// put never lends out again a pipe that holds another connection's bytes.
func (pool *pipePool) put(p *pipe) {
	if p.held == 0 {
		pool.idle = append(pool.idle, p)
		return
	}
	p.close()
	pool.unopened++
}

func (pool *pipePool) close() {
	for _, p := range pool.idle {
		p.close()
	}
}

func (p *pipe) close() {
	closeFD(p.out)
	closeFD(p.in)
}
