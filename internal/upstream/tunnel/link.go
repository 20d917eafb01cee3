package tunnel

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	defaultPingPeriod = 5 * time.Second
	// A tunnel is dead after this many periods without a byte.
	silentPeriods = 3
	maxStreamID   = 1 << 30
	// maxMessage, with a WebSocket's head, makes two whole TLS records. The API
	// server spends as much on a stray tail as on a record.
	maxMessage = 32<<10 - 8
	// An upload no larger than this fits in the pod's socket, read or not, and
	// so never holds up the frames behind it.
	leastSocketBuffer = 64 << 10
)

var (
	errRetired = errors.New("the tunnel was closed")
	errRefused = errors.New("the pod refused the connection")
	errSilent  = errors.New("the tunnel stopped answering pings")
)

// A link is one tunnel. Its reader and its pinger end when it is killed.
//
// One connection owns it at a time. But container runtimes keep a connection
// for a second after the client has closed it, and a tunnel for each would
// make short connections slow. So an owner that has had its answer and closed
// its side is parked: it waits for its end beside the next owner.
type link struct {
	wire      io.ReadWriter
	socket    net.Conn
	handshake time.Duration
	// reachable asks, by another tunnel, whether the way to the pod is open.
	reachable func(context.Context) bool
	pool      *pool // never called under mu; nil if the link is retiring from the start

	life context.Context
	end  context.CancelCauseFunc

	writing sync.Mutex
	out     []byte

	heard   atomic.Bool // a byte has come since the pinger last looked
	reading atomic.Bool // the reader waits for the wire, not for a connection's user

	mu       sync.Mutex // also guards the state of each Conn
	nextID   uint32
	conns    map[uint32]*Conn // by the ID of the error stream
	owner    *Conn
	retiring error // why the link ends with its last connection
}

func newLink(wire io.ReadWriter, socket net.Conn) *link {
	l := &link{wire: wire, socket: socket, nextID: 1, conns: map[uint32]*Conn{}}
	l.life, l.end = context.WithCancelCause(context.Background())
	return l
}

func (l *link) start(pingPeriod time.Duration) {
	go func() {
		l.lose(l.readFrames())
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, c := range l.conns {
			c.endLocked(context.Cause(l.life))
		}
	}()
	go l.ping(pingPeriod)
}

func (l *link) kill(cause error) {
	l.end(cause)
	closeSocket(l.socket)
}

// lose does not wrap err: an io.EOF here is no clean end of a connection.
func (l *link) lose(err error) { l.kill(errors.New("the tunnel was lost: " + err.Error())) }

// retire kills the link once its connections have ended.
func (l *link) retire(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.retireLocked(cause)
}

func (l *link) retireLocked(cause error) {
	if l.retiring = cause; len(l.conns) == 0 {
		l.kill(cause)
	}
}

func (l *link) usable() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.retiring == nil && l.life.Err() == nil
}

// yield passes the link on, if c owns it.
func (l *link) yield(c *Conn) {
	l.mu.Lock()
	free := l.owner == c && l.retiring == nil
	if free {
		l.owner = nil
		c.changed.Broadcast() // the reader may be waiting for room
	}
	l.mu.Unlock()
	if free {
		l.pool.keep(l)
	}
}

// connect opens a connection on a link that has no owner. It sends none of the
// user's bytes, so after an error another link can be tried.
func (l *link) connect(ctx context.Context, port uint16) (*Conn, error) {
	c := l.newConn()
	if err := l.send(func(b []byte) []byte { return appendPair(b, c.errorID, port) }); err != nil {
		return nil, err
	}
	select {
	case <-c.accepted:
		return c, nil
	case <-ctx.Done():
		c.abort()
		return nil, context.Cause(ctx)
	case <-l.life.Done():
	}
	select {
	case <-c.accepted: // and over already, which Read will tell
		return c, nil
	default:
		c.abort()
		return nil, context.Cause(l.life)
	}
}

func (l *link) newConn() *Conn {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := &Conn{link: l, errorID: l.nextID, dataID: l.nextID + 2, accepted: make(chan struct{})}
	c.changed.L = &l.mu
	l.conns[c.errorID], l.owner = c, c
	if l.nextID += 4; l.nextID > maxStreamID || l.pool == nil {
		l.retiring = errRetired
	}
	return c
}

// send writes frames in as few pieces as it can.
func (l *link) send(frames func([]byte) []byte) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	l.out = frames(l.out[:0])
	for message := range slices.Chunk(l.out, maxMessage) {
		if _, err := l.wire.Write(message); err != nil {
			l.lose(err)
			return context.Cause(l.life)
		}
	}
	return nil
}

// sendPing never waits, and gives way to a write that is under way.
func (l *link) sendPing(id uint32) {
	if l.writing.TryLock() {
		go func() {
			defer l.writing.Unlock()
			if _, err := l.wire.Write(appendPing(nil, id)); err != nil {
				l.lose(err)
			}
		}()
	}
}

func (l *link) ping(period time.Duration) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for id, silent := uint32(1), 0; ; id += 2 {
		select {
		case <-l.life.Done():
			return
		case <-ticker.C:
		}
		if silent++; l.heard.Swap(false) || !l.reading.Load() {
			silent = 0
		}
		if silent >= silentPeriods {
			if !l.backedUp() && !l.heard.Load() {
				l.kill(errSilent)
				return
			}
			silent = 0
		}
		l.sendPing(id)
	}
}

// backedUp reports whether the pings may only be stuck behind an upload that
// the pod is slow to read.
func (l *link) backedUp() bool {
	l.mu.Lock()
	uploading := l.owner != nil && l.owner.sent > leastSocketBuffer
	l.mu.Unlock()
	ctx, cancel := context.WithTimeout(l.life, openTimeout)
	defer cancel()
	return uploading && l.reachable(ctx)
}
