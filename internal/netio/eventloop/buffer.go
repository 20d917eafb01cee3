package eventloop

import "math/bits"

const (
	readSize = 64 << 10
	// smallRead holds most heads, and many whole messages.
	smallRead = 4 << 10
	// maxBatch is how many sockets are read or written together.
	maxBatch = 256

	smallestShift = 9 // 512 bytes
	sizeClasses   = 9 // up to 128 KiB
	// sparePerClass bounds the bytes that wait for reuse in each size. With less than a
	// batch reads into, every busy turn would make garbage.
	sparePerClass = maxBatch * smallRead
)

// buffers lends memory in powers of two, and counts what is out.
type buffers struct {
	spare        [sizeClasses][][]byte
	lent, budget int
}

func (p *buffers) pressed() bool { return p.lent > p.budget }

func classOf(size int) int { return max(bits.Len(uint(size-1))-smallestShift, 0) }

func (p *buffers) get(size int) []byte {
	class := classOf(size)
	size = 1 << (class + smallestShift)
	p.lent += size
	if class >= sizeClasses || len(p.spare[class]) == 0 {
		return make([]byte, 0, size)
	}
	last := len(p.spare[class]) - 1
	b := p.spare[class][last]
	p.spare[class][last], p.spare[class] = nil, p.spare[class][:last]
	return b
}

func (p *buffers) put(b []byte) {
	p.lent -= cap(b)
	if class := classOf(cap(b)); class < sizeClasses && len(p.spare[class])*cap(b) < sparePerClass {
		p.spare[class] = append(p.spare[class], b[:0])
	}
}

// A Buffer is a queue of bytes. It has memory only while it has bytes, and that counts
// towards its loop's budget.
type Buffer struct {
	mem   []byte
	start int
}

// Bytes returns the queue, which is valid until it changes.
func (b *Buffer) Bytes() []byte { return b.mem[b.start:] }

// Len returns how many bytes are queued.
func (b *Buffer) Len() int { return len(b.mem) - b.start }

// Add appends data.
func (b *Buffer) Add(l *Loop, data []byte) {
	if len(data) > cap(b.mem)-len(b.mem) {
		grown := append(l.buffers.get(b.Len()+len(data)), b.Bytes()...)
		b.Free(l)
		b.mem = grown
	}
	b.mem = append(b.mem, data...)
}

// Drop removes the first n bytes.
func (b *Buffer) Drop(l *Loop, n int) {
	if b.start += n; b.start == len(b.mem) {
		b.Free(l)
	}
}

// Free removes them all.
func (b *Buffer) Free(l *Loop) {
	if b.mem != nil {
		l.buffers.put(b.mem)
		*b = Buffer{}
	}
}
