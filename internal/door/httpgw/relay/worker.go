// Package relay carries HTTP exchanges between clients and pods, as the rules direct.
//
// An exchange is one state machine on an event loop, between a client's end and a
// pod's end. Each is a socket on that loop, or a stream of one. Steps that block go
// to a goroutine and post back.
package relay

import (
	"net/http"
	"runtime"
	"sync/atomic"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/http1"
	"limpet.dev/limpet/internal/door/httpgw/http2"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/rules"
	"limpet.dev/limpet/internal/limits/connlimit"
	"limpet.dev/limpet/internal/limits/fairshare"
	"limpet.dev/limpet/internal/limits/grace"
	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/netio/eventloop"
)

// Limits are one worker's.
type Limits struct {
	// Connections is its share of the door's clients, and so of connections to pods.
	Connections int
	// Window is how much of its bodies an HTTP/2 client may send ahead.
	Window int
	// Buffers is the bytes of buffers beyond which it moves data in small pieces.
	Buffers int
	// Disk is for the request bodies that are buffered, and is shared with other workers.
	Disk *Disk
	// Head bounds the arrival of a request's head, Idle the time between requests,
	// and Stall a client's pause in sending a body or in reading.
	Head, Idle, Stall time.Duration
}

// A Client is a connection that has passed its handshakes.
type Client struct {
	Conn   message.Conn
	Router *atomic.Pointer[rules.Router]
	Slot   *connlimit.Slot
	logins []*podConn // idle, and private to this connection
	owner  owner
}

// These bound the exchanges and the requests that wait for reuse.
const maxSpare, maxSpareRequests = 1024, 64

// A Worker is an event loop, with its exchanges and its own connections to pods.
type Worker struct {
	loop       *eventloop.Loop
	limits     Limits
	shares     *Shares
	admitHTTP2 func(*connlimit.Slot) bool

	pods     map[*affinity.Member]*pod
	muxes    map[*clientMux]struct{}
	podConns int
	overdue  *fairshare.Limit // of exchanges that have waited long for a response

	spare         []*exchange
	spareRequests []*request // from tunnels
	live          int
	drained       chan struct{} // set by Stop
	stopWindow    *grace.Window // set by EndLongConnections

	// response is the head that is being passed on. None is kept between turns.
	response http1.Response
	frames   *http2.Scratch
	date     []byte
	dateEnds time.Duration
}

// Start starts a worker. Start all that have the same shares before any serves. admitHTTP2
// is asked when a client without TLS turns out to speak HTTP/2.
func Start(limits Limits, shares *Shares, admitHTTP2 func(*connlimit.Slot) bool) *Worker {
	w := &Worker{
		loop:   eventloop.Start(eventloop.Options{Buffers: limits.Buffers, Loops: runtime.GOMAXPROCS(0), Place: panics.HTTP}),
		limits: limits, shares: shares, admitHTTP2: admitHTTP2, overdue: fairshare.New(limits.Connections * 3 / 4),
		frames: http2.NewScratch(), pods: map[*affinity.Member]*pod{}, muxes: map[*clientMux]struct{}{},
	}
	shares.workers = append(shares.workers, w)
	return w
}

// IOPath is [eventloop.Loop.Path].
func (w *Worker) IOPath() string { return w.loop.Path() }

// Stop waits for the exchanges, whose clients have been closed, and closes the
// connections to pods. Call it once.
func (w *Worker) Stop() {
	drained := make(chan struct{})
	w.loop.Post(func() {
		w.drained = drained
		w.checkDrained()
	})
	<-drained
	w.loop.Post(func() {
		for _, p := range w.pods {
			p.end()
		}
	})
	w.loop.Stop()
}

func (w *Worker) checkDrained() {
	if w.drained != nil && w.live == 0 {
		close(w.drained)
		w.drained = nil
	}
}

func (w *Worker) newExchange(client clientEnd, from *Client) *exchange {
	var x *exchange
	if last := len(w.spare) - 1; last >= 0 {
		x, w.spare[last], w.spare = w.spare[last], nil, w.spare[:last]
	} else {
		x = &exchange{w: w, request: w.newRequest()}
		x.timer.Init(w.loop, x.expire)
	}
	w.live++
	now := w.loop.Now()
	x.client, x.from, x.req.Conn = client, from, &from.Conn
	x.weight = 1
	x.started, x.up.moved, x.down.moved = now, now, now
	return x
}

func (w *Worker) newRequest() (r *request) {
	last := len(w.spareRequests) - 1
	if last < 0 {
		return new(request)
	}
	r, w.spareRequests[last], w.spareRequests = w.spareRequests[last], nil, w.spareRequests[:last]
	return r
}

// recycleRequest takes it from an exchange that has become a tunnel.
func (w *Worker) recycleRequest(x *exchange) {
	if len(w.spareRequests) < maxSpareRequests && cap(x.head) <= maxKeptHead {
		w.spareRequests = append(w.spareRequests, x.request)
	}
	x.request = nil
}

// maxKeptHead is the largest head whose memory an exchange keeps for the next.
const maxKeptHead = 4 << 10

func (w *Worker) recycle(x *exchange) {
	x.serial++
	x.progress = progress{}
	if x.timer.Set(0); len(w.spare) < maxSpare && x.request != nil && cap(x.head) <= maxKeptHead {
		w.spare = append(w.spare, x)
	} else {
		x.timer.Stop()
	}
	w.live--
	w.checkDrained()
}

var dateName = []byte("Date")

func (w *Worker) dateField() message.Field {
	if w.loop.Now() >= w.dateEnds {
		now := time.Now()
		w.date = now.UTC().AppendFormat(w.date[:0], http.TimeFormat)
		w.dateEnds = w.loop.Now() + time.Second - time.Duration(now.Nanosecond())
	}
	return message.Field{Name: dateName, Value: w.date}
}
