package websocket

import "math"

// A Follower knows where in its frames one direction of a connection is. It looks only at
// their heads, and holds nothing back. The zero Follower is for bytes that are not frames.
type Follower struct {
	left  uint64 // of the frame; within its length, that length so far
	place place
	first byte  // of the frame
	need  uint8 // bytes of its length
	mask  uint8 // the size of its mask

	inMessage, closed bool
}

type place uint8

const (
	unframed place = iota
	atStart
	atLength
	inLength
	inPayload
)

// Follow returns a follower for a connection that has just been opened.
func Follow() Follower { return Follower{place: atStart} }

// Framed reports whether the bytes so far were frames.
func (f *Follower) Framed() bool { return f.place != unframed }

// Between reports whether the bytes so far end with a frame, so that a control frame may follow.
func (f *Follower) Between() bool { return f.place == atStart }

// Unfinished reports whether a frame or a message has begun and not ended.
func (f *Follower) Unfinished() bool { return f.Framed() && (f.place != atStart || f.inMessage) }

// Closed reports whether a whole Close frame has passed.
func (f *Follower) Closed() bool { return f.closed }

// Pass follows all of data.
func (f *Follower) Pass(data []byte) {
	for len(data) > 0 {
		data = data[f.Next(data):]
	}
}

// Next follows data to the end of a frame, or of data, and returns how many bytes that was.
func (f *Follower) Next(data []byte) int {
	n := 0
	for ; f.place != inPayload; n++ {
		if n == len(data) || f.place == unframed {
			return len(data)
		}
		f.head(data[n])
	}
	taken := min(uint64(len(data)-n), f.left)
	if f.left -= taken; f.left == 0 {
		f.place, f.closed = atStart, f.closed || f.first&opcodeBits == opClose
		if isData(f.first) {
			f.inMessage = f.first&finalBit == 0
		}
	}
	return n + int(taken)
}

// head takes a byte that precedes the mask.
func (f *Follower) head(c byte) {
	switch f.place {
	case atStart:
		if f.first, f.place = c, atLength; !isData(c) && !isControl(c) {
			f.place = unframed
		}
		return
	case atLength:
		f.mask, f.place = c/maskBit*maskSize, inLength
		switch length := c & lengthBits; length {
		case maxControl + 1:
			f.need = 2
		case maxControl + 2:
			f.need = 8
		default:
			f.left = uint64(length)
		}
	default:
		f.left, f.need = f.left<<8|uint64(c), f.need-1
	}
	switch {
	case f.need > 0:
	case f.left > math.MaxInt64:
		f.place = unframed
	default:
		f.left, f.place = f.left+uint64(f.mask), inPayload
	}
}
