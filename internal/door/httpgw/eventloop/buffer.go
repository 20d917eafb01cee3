package eventloop

import "math/bits"

const (
	readSize        = 64 << 10
	pressedReadSize = 4 << 10

	smallestShift = 9 // 512 bytes
	sizeClasses   = 9 // up to 128 KiB
	// sparePerClass bounds the bytes that wait for reuse in each size.
	sparePerClass = 512 << 10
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

// A buffer is a queue of bytes that has memory only while it has bytes.
type buffer struct {
	mem   []byte
	start int
}

func (b *buffer) bytes() []byte { return b.mem[b.start:] }

func (b *buffer) len() int { return len(b.mem) - b.start }

func (b *buffer) add(p *buffers, data []byte) {
	if len(data) > cap(b.mem)-len(b.mem) {
		grown := append(p.get(b.len()+len(data)), b.bytes()...)
		b.free(p)
		b.mem = grown
	}
	b.mem = append(b.mem, data...)
}

func (b *buffer) drop(p *buffers, n int) {
	if b.start += n; b.start == len(b.mem) {
		b.free(p)
	}
}

func (b *buffer) free(p *buffers) {
	if b.mem != nil {
		p.put(b.mem)
		*b = buffer{}
	}
}
