package eventloop

import (
	"cmp"
	"errors"
	"io"
	"sync"
)

// A Pipe carries bytes one way between a loop and a goroutine. The loop's methods
// never block: it is notified instead. The goroutine's are Gather and Take.
type Pipe struct {
	loop   *Loop
	notify func()

	mu      sync.Mutex
	changed sync.Cond
	data    []byte
	taken   []byte // what the reader was last given, and the next data's memory
	offset  int    // of the unread part of data
	err     error
	wanted  bool // the loop waits for room
	posted  bool
}

// NewPipe returns a pipe that calls notify on the loop when there is news for it.
func NewPipe(l *Loop, notify func()) *Pipe {
	p := &Pipe{loop: l}
	p.changed.L = &p.mu
	p.notify = func() {
		p.mu.Lock()
		p.posted = false
		p.mu.Unlock()
		notify()
	}
	return p
}

func (p *Pipe) tell() {
	if !p.posted {
		p.posted = true
		p.loop.Post(p.notify)
	}
}

// End ends the pipe, once. The reader gets the remaining bytes and then err, or
// io.EOF for nil. Any goroutine may call it.
func (p *Pipe) End(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err == nil {
		p.err = cmp.Or(err, io.EOF)
		p.changed.Broadcast()
		p.tell()
	}
}

// Err returns what the pipe has ended with, or nil. Any goroutine may call it.
func (p *Pipe) Err() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err
}

// Full reports whether the loop should stop putting. If so, it is notified of room.
func (p *Pipe) Full() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.wanted = p.err == nil && len(p.data) >= highWater
	return p.wanted
}

// Put adds all of b, unless the pipe has ended.
func (p *Pipe) Put(b []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err == nil {
		p.data = append(p.data, b...)
		p.changed.Broadcast()
	}
}

var gatherBuffers = sync.Pool{New: func() any { return new([16 << 10]byte) }}

// Gather copies r into the pipe until either ends. It returns nil at the end of r.
func (p *Pipe) Gather(r io.Reader) error {
	buf := gatherBuffers.Get().(*[16 << 10]byte)
	defer gatherBuffers.Put(buf)
	for {
		n, err := r.Read(buf[:])
		if n > 0 {
			err = cmp.Or(p.putWhenRoom(buf[:n]), err)
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func (p *Pipe) putWhenRoom(b []byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.err == nil && len(p.data) >= highWater {
		p.changed.Wait()
	}
	if p.err == nil {
		p.data = append(p.data, b...)
		p.tell()
	}
	return p.err
}

// Take waits for bytes and returns them all. They are valid until the next read.
func (p *Pipe) Take() ([]byte, error) { return p.next(true, -1) }

// TryRead reads for the loop: it returns [ErrAgain] and does not wait.
func (p *Pipe) TryRead(b []byte) (int, error) {
	data, err := p.next(false, len(b))
	return copy(b, data), err
}

// next returns up to limit bytes, or all if that is negative.
func (p *Pipe) next(wait bool, limit int) ([]byte, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for wait && len(p.data) == 0 && p.err == nil {
		p.changed.Wait()
	}
	data := p.data[p.offset:]
	if len(data) == 0 {
		return nil, cmp.Or(p.err, ErrAgain)
	}
	if 0 <= limit && limit < len(data) {
		p.offset += limit
		return data[:limit], nil
	}
	p.data, p.taken, p.offset = p.taken[:0], p.data, 0
	p.changed.Broadcast()
	if p.wanted {
		p.wanted = false
		p.tell()
	}
	return data, nil
}
