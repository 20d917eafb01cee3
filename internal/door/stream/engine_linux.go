package stream

import (
	"context"
	"errors"
	"net"
	"runtime"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"limpet.dev/limpet/internal/netio/splice"
)

// maxLoops bounds the idle cost on a large machine.
const maxLoops = 16

// loops is the engine for Linux: an event loop for each core. A connection
// costs it no goroutine, and no buffer unless a reader is behind.
type loops struct {
	door *Door
	all  []*loop
	turn atomic.Uint32
}

func fastestEngine(d *Door) engine {
	e := &loops{door: d}
	count := min(runtime.GOMAXPROCS(0), maxLoops)
	for range count {
		l, err := startLoop(splice.NewPool(count))
		if err != nil {
			e.close()
			d.opts.Log.Warn("the stream door has no event loop, and will be slower", "error", err)
			return portable{d}
		}
		context.AfterFunc(d.ctx, func() { l.post(l.abortAll) })
		e.all = append(e.all, l)
	}
	return e
}

func (e *loops) next() *loop { return e.all[e.turn.Add(1)%uint32(len(e.all))] }

func (e *loops) close() {
	for _, l := range e.all {
		l.stop()
	}
}

// listen gives a listening socket to a loop.
func (e *loops) listen(socket socket, newHandler func(l *loop, fd int) handler) (stop func(), err error) {
	fd, err := duplicate(socket)
	if err = errors.Join(err, socket.Close()); err != nil {
		return nil, err
	}
	l := e.next()
	h := newHandler(l, fd)
	l.do(func() { err = l.add(fd, unix.EPOLLIN, h) })
	if err != nil {
		closeFD(fd)
		return nil, err
	}
	return func() { l.do(h.abort) }, nil
}

func (e *loops) relay(c *call, client net.Conn, pod *net.TCPConn) {
	// A wrapped connection may hold bytes that its descriptor no longer has.
	tcp, plain := client.(*net.TCPConn)
	if !plain {
		portable{e.door}.relay(c, client, pod)
		return
	}
	clientFD, clientErr := duplicate(tcp)
	podFD, podErr := duplicate(pod)
	if clientErr != nil || podErr != nil { // out of descriptors
		closeFD(clientFD)
		closeFD(podFD)
		portable{e.door}.relay(c, client, pod)
		return
	}
	_, _ = client.Close(), pod.Close()
	l := e.next()
	l.post(func() {
		if t := newTunnel(l, c, clientFD, podFD); l.add(podFD, streamEvents, &t.pod) != nil {
			t.abort()
		} else {
			t.try(t.start)
		}
	})
}
