package stream

import (
	"context"
	"io"
	"runtime"

	"limpet.dev/limpet/internal/door/accesslog"
	"limpet.dev/limpet/internal/limits/grace"
	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/netio/eventloop"
)

const (
	// maxWorkers bounds the idle cost on a large machine.
	maxWorkers = 16
	// workerBuffers is the bytes that a worker keeps for slow readers before it reads in small pieces.
	workerBuffers = 2 << 20
)

// A worker is an event loop with its TCP connections. A connection costs it no
// goroutine, and no buffer unless a reader is behind.
type worker struct {
	*eventloop.Loop
	calls      map[*call]struct{}
	stopWindow *grace.Window // set by [Door.EndLongConnections]
	accessLog  io.Writer     // nil when off
	line       accesslog.Line
}

func (d *Door) startWorkers(portable bool) {
	count := min(runtime.GOMAXPROCS(0), maxWorkers)
	for range count {
		loop := eventloop.Start(eventloop.Options{Buffers: workerBuffers, Loops: count, Place: panics.Stream, Portable: portable})
		w := &worker{Loop: loop, calls: map[*call]struct{}{}, accessLog: d.opts.AccessLog}
		context.AfterFunc(d.ctx, func() { w.postEach((*call).abort) })
		d.workers = append(d.workers, w)
	}
	d.opts.Log.Debug("I/O path", "door", "stream", "path", d.workers[0].Path())
}

func (d *Door) nextWorker() *worker { return d.workers[d.turn.Add(1)%uint32(len(d.workers))] }

// postEach has the worker take a step for each of its connections.
func (w *worker) postEach(step func(*call)) {
	w.Post(func() {
		for c := range w.calls {
			c.run(step)
		}
	})
}

// accept admits a connection that one worker has accepted, and gives it to the next.
func (d *Door) accept(on *worker, p *port, conn eventloop.Accepted) {
	var c *call
	if panics.Stream.Catch(func() { c = d.admit(p.route.Load(), conn.Peer, p.addr.Port()) }); c == nil {
		conn.Reset()
	} else if c.worker == on {
		c.begin(on.Open(conn))
	} else {
		c.worker.Post(func() { c.begin(c.worker.Open(conn)) })
	}
}
