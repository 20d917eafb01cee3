package tunnel

import (
	"bytes"
	"errors"
	"net"
	"os"
	"sync"
	"time"
)

const (
	// maxPayload, with its frame's head, makes two whole messages.
	maxPayload = 2*maxMessage - 8
	// After Close, the tunnel has this long, and this many unread bytes, to
	// finish the connection and stay in use.
	lingerTime  = 3 * time.Second
	lingerBytes = 256 << 10
)

// A Conn is a connection to a pod's port. Read returns [io.EOF] only after a
// clean end; a failure is a [*PodError], or says what became of the tunnel.
type Conn struct {
	link            *link
	errorID, dataID uint32
	accepted        chan struct{}

	// These belong to the link's reader.
	replies   int
	errorDone bool
	dataEnd   error // how the data stream ended

	writing     sync.Mutex
	writeClosed bool

	// The rest is guarded by link.mu.
	changed           sync.Cond
	unread            bytes.Buffer
	message           string // from the error stream
	end               error  // what Read returns after the data
	sent, dropped     int
	answered          bool // data has come since the last write
	inWrite, closed   bool
	readEnd, writeEnd deadline
}

var _ net.Conn = (*Conn)(nil)

type deadline struct {
	at    time.Time
	timer *time.Timer
}

func (d *deadline) passed() bool { return !d.at.IsZero() && !d.at.After(time.Now()) }

func (d *deadline) set(at time.Time, then func()) {
	if d.timer != nil {
		d.timer.Stop()
	}
	if *d = (deadline{at: at}); !at.IsZero() {
		d.timer = time.AfterFunc(time.Until(at), then)
	}
}

// endLocked makes Read return the node's own words if there are any, else err.
func (c *Conn) endLocked(err error) {
	if c.message != "" {
		err = &PodError{c.message}
	}
	if c.end == nil {
		c.end = err
	}
	c.changed.Broadcast()
}

func (c *Conn) detachLocked() {
	l := c.link
	if delete(l.conns, c.errorID); l.retiring != nil {
		l.retireLocked(l.retiring)
	}
}

// abort gives up a connection that the server has not finished. Its link takes no new one.
func (c *Conn) abort() {
	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	c.abortLocked()
}

func (c *Conn) abortLocked() {
	if l := c.link; l.conns[c.errorID] == c {
		l.retiring = errRetired
		c.endLocked(net.ErrClosed)
		c.detachLocked()
	}
}

func (c *Conn) Read(p []byte) (int, error) {
	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	for {
		switch {
		case c.closed:
			return 0, net.ErrClosed
		case c.readEnd.passed():
			return 0, os.ErrDeadlineExceeded
		case c.unread.Len() > 0:
			c.changed.Broadcast()
			return c.unread.Read(p)
		case c.end != nil:
			return 0, c.end
		}
		c.changed.Wait()
	}
}

func (c *Conn) Write(p []byte) (n int, err error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	for n < len(p) && err == nil {
		chunk := p[n:min(len(p), n+maxPayload)]
		if err = c.beginWrite(len(chunk)); err != nil {
			break
		}
		if err = c.endWrite(c.link.send(func(b []byte) []byte { return appendData(b, c.dataID, false, chunk) })); err == nil {
			n += len(chunk)
		}
	}
	return n, err
}

func (c *Conn) beginWrite(size int) error {
	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	switch {
	case c.closed || c.writeClosed:
		return net.ErrClosed
	case c.writeEnd.passed():
		return os.ErrDeadlineExceeded
	}
	c.sent += size
	c.inWrite, c.answered = true, false
	return nil
}

func (c *Conn) endWrite(err error) error {
	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	if c.inWrite = false; err != nil && c.writeEnd.passed() {
		return os.ErrDeadlineExceeded
	}
	return err
}

// interruptWriteLocked gives up the tunnel if a write is under way: half a
// frame cannot be taken back.
func (c *Conn) interruptWriteLocked() {
	if c.inWrite {
		c.link.kill(errRetired)
	}
}

// CloseWrite says that no more data will come. Container runtimes then give the
// pod about a second to finish its answer.
func (c *Conn) CloseWrite() error {
	c.writing.Lock()
	if c.writeClosed {
		c.writing.Unlock()
		return nil
	}
	err := c.closeWriteLocked()
	c.writing.Unlock()

	c.link.mu.Lock()
	park := c.answered && c.sent <= leastSocketBuffer && c.unread.Len() < readAhead
	c.link.mu.Unlock()
	if park {
		c.link.yield(c)
	}
	return err
}

func (c *Conn) closeWriteLocked() error {
	if c.writeClosed {
		return nil
	}
	c.writeClosed = true
	return c.link.send(func(b []byte) []byte { return appendData(b, c.dataID, true, nil) })
}

// Close ends the connection without waiting. What was written has a few
// seconds more to reach the pod.
func (c *Conn) Close() error {
	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	c.closed, c.unread = true, bytes.Buffer{}
	c.readEnd.set(time.Time{}, nil)
	c.writeEnd.set(time.Time{}, nil)
	c.changed.Broadcast()
	c.interruptWriteLocked()
	if c.link.conns[c.errorID] == c {
		time.AfterFunc(lingerTime, c.abort)
		go func() { _ = c.CloseWrite() }() // ends with the link at the latest
	}
	return nil
}

// LocalAddr returns the near end of the socket to the API server.
func (c *Conn) LocalAddr() net.Addr { return c.link.socket.LocalAddr() }

// RemoteAddr returns the API server's address.
func (c *Conn) RemoteAddr() net.Addr { return c.link.socket.RemoteAddr() }

// SetDeadline sets both deadlines.
func (c *Conn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// SetReadDeadline is that of [net.Conn].
func (c *Conn) SetReadDeadline(t time.Time) error {
	return c.setDeadline(&c.readEnd, t, c.changed.Broadcast)
}

// SetWriteDeadline is that of [net.Conn]. As with TLS, a connection whose write
// was cut short is of no more use.
func (c *Conn) SetWriteDeadline(t time.Time) error {
	return c.setDeadline(&c.writeEnd, t, c.interruptWriteLocked)
}

func (c *Conn) setDeadline(d *deadline, t time.Time, wake func()) error {
	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	d.set(t, func() {
		c.link.mu.Lock()
		defer c.link.mu.Unlock()
		if d.passed() {
			wake()
		}
	})
	return nil
}
