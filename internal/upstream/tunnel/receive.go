package tunnel

import (
	"bufio"
	"errors"
	"io"
	"time"
)

const (
	// readAhead is how much is held for a slow reader before its tunnel, and
	// through TCP its pod, is made to wait.
	readAhead = 64 << 10
	// sharedReadAhead applies while other connections would have to wait too.
	// Past it, parked connections are ended rather than stalled.
	sharedReadAhead = 16 << 20
	// errorWait is how long the end of the data waits for the error stream to
	// say whether it was a clean one. Servers end both together.
	errorWait = 2 * time.Second
)

var (
	errReset        = errors.New("the node reset the connection")
	errTunnelNeeded = errors.New("the connection was half closed, and its tunnel was needed")
)

// Read reads the wire for readFrames, and keeps the pinger informed.
func (l *link) Read(p []byte) (int, error) {
	l.reading.Store(true)
	n, err := l.wire.Read(p)
	l.heard.Store(true)
	l.reading.Store(false)
	return n, err
}

func (l *link) readFrames() error {
	r := bufio.NewReaderSize(l, 32<<10)
	for {
		f, err := readFrame(r)
		switch {
		case err != nil:
		case f.kind == goAwayFrame:
			err = errors.New("the node closed it")
		case f.kind == pingFrame:
			if f.id%2 == 0 {
				l.sendPing(f.id)
			}
		default:
			err = l.receive(f, r)
		}
		if err != nil {
			return err
		}
	}
}

func (l *link) receive(f frame, r *bufio.Reader) error {
	l.mu.Lock()
	c := l.conns[f.id&^2]
	l.mu.Unlock()
	if c == nil { // the tail of an earlier connection
		_, err := r.Discard(f.payload)
		return err
	}
	for left := f.payload; left > 0; {
		if _, err := r.Peek(1); err != nil {
			return err
		}
		chunk, _ := r.Peek(min(left, r.Buffered()))
		if f.id == c.errorID {
			c.takeMessage(chunk)
		} else {
			c.accept() // the other reply may be behind more data than is read ahead
			c.takeData(chunk)
		}
		_, _ = r.Discard(len(chunk))
		left -= len(chunk)
	}
	switch {
	case f.kind == replyFrame:
		if c.replies++; c.replies == 2 {
			c.accept()
		}
	case f.kind == resetFrame && c.replies < 2:
		return errReset
	case f.kind == resetFrame || f.fin:
		c.takeEnd(f)
	}
	return nil
}

// accept ends the dial. Only the link's reader calls it.
func (c *Conn) accept() {
	select {
	case <-c.accepted:
	default:
		close(c.accepted)
	}
}

func (c *Conn) takeMessage(chunk []byte) {
	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	c.message += string(chunk[:min(len(chunk), maxErrorBytes-len(c.message))])
}

func (c *Conn) takeData(chunk []byte) {
	l := c.link
	l.mu.Lock()
	defer l.mu.Unlock()
	c.answered = true
	for c.unread.Len() >= readAhead && c.wantsData() && c.mustWait() {
		c.changed.Wait()
	}
	if c.wantsData() {
		c.unread.Write(chunk)
		c.changed.Broadcast()
	} else if c.dropped += len(chunk); c.dropped > lingerBytes {
		c.abortLocked()
	}
}

func (c *Conn) wantsData() bool { return !c.closed && c.end == nil }

// mustWait decides, for a connection that is behind in its reading, whether the
// link waits for it. It may release the link's lock for a moment.
func (c *Conn) mustWait() bool {
	l := c.link
	if l.owner == nil { // parked, but its answer was not over after all
		l.mu.Unlock()
		withdrawn := l.pool.withdraw(l)
		l.mu.Lock()
		if withdrawn || l.owner == nil && l.retiring != nil {
			l.owner = c
		}
	}
	if l.owner == c && len(l.conns) == 1 {
		return c.unread.Len() >= readAhead && c.wantsData()
	}
	if c.unread.Len() < sharedReadAhead {
		return false
	}
	for _, other := range l.conns {
		if other != l.owner && (other == c || c == l.owner) {
			other.endLocked(errTunnelNeeded)
			other.abortLocked()
		}
	}
	return c.wantsData()
}

func (c *Conn) takeEnd(f frame) {
	if f.id == c.errorID {
		c.errorDone = true
	} else if c.dataEnd = io.EOF; f.kind == resetFrame {
		c.dataEnd = errReset
	}
	switch dataEnd := c.dataEnd; {
	case dataEnd == nil:
	case c.errorDone:
		c.finish()
	default:
		time.AfterFunc(errorWait, func() {
			c.link.mu.Lock()
			defer c.link.mu.Unlock()
			c.endLocked(dataEnd)
		})
	}
}

// finish frees the link before it lets Read return, so that the user's next
// connection finds it.
func (c *Conn) finish() {
	l := c.link
	l.mu.Lock()
	owner, refused := l.owner == c, (&PodError{c.message}).Refused()
	l.mu.Unlock()
	switch {
	case !owner:
	case refused:
		l.retire(errRefused)
	case c.writing.TryLock():
		_ = c.closeWriteLocked() // or the server would keep the stream
		c.writing.Unlock()
		l.yield(c)
	default: // a write is under way, and the server may never take it
		l.retire(errRetired)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	c.endLocked(c.dataEnd)
	c.detachLocked()
}
