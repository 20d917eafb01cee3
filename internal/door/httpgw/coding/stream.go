package coding

import (
	"bufio"
	"io"
	"iter"
)

// A Stream decodes a body whose pieces are pushed to it, and never blocks. Decoders pull
// their input, so the decoder is a coroutine that runs only within Feed and Close.
type Stream struct {
	resume func() (struct{}, bool)
	stop   func()
	piece  []byte
	// fed and shown count the compressed bytes: all, and those whose output has been taken.
	fed, shown int
}

// NewStream hands what it decodes to take. It must be closed.
func NewStream(c Coding, take func(piece []byte) (enough bool)) *Stream {
	s := new(Stream)
	s.resume, s.stop = iter.Pull(func(pause func(struct{}) bool) {
		in := bufio.NewReader(pushed{s, pause})
		// A broken body ends the search, and is for the client to complain of.
		_ = c.Decode(in, func(piece []byte) bool {
			s.shown = s.fed - len(s.piece) - in.Buffered()
			return take(piece)
		})
	})
	return s
}

// Feed decodes a piece. undecoded is how many of the last bytes have given no output
// yet: a decoder may keep that to the end of a block, while a client's may not.
func (s *Stream) Feed(piece []byte) (undecoded int, done bool) {
	s.piece, s.fed = piece, s.fed+len(piece)
	if _, more := s.resume(); !more {
		return 0, true
	}
	return s.fed - s.shown, false
}

// Close ends the body, and hands over what the decoder still has.
func (s *Stream) Close() { s.stop() }

// pushed is the decoder's input.
type pushed struct {
	*Stream
	pause func(struct{}) bool
}

func (p pushed) Read(buf []byte) (int, error) {
	for len(p.piece) == 0 {
		if !p.pause(struct{}{}) {
			return 0, io.EOF
		}
	}
	n := copy(buf, p.piece)
	p.piece = p.piece[n:]
	return n, nil
}
