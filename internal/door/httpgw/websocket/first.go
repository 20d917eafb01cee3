package websocket

import (
	"encoding/binary"
	"errors"
)

var (
	// ErrShort means that more input is needed.
	ErrShort = errors.New("more input is needed")
	// ErrClosed means that the client has sent a Close frame.
	ErrClosed = errors.New("the client closed the WebSocket before it named its session")

	errFrame = &Error{ProtocolError, "a frame is not masked, is out of order, or uses an extension"}
)

// A frame is a client's, and may lack the end of its payload.
type frame struct {
	first         byte
	mask, payload []byte
	size          int // of what there is
	whole         bool
}

func cutFrame(input []byte) (frame, error) {
	follower, n := Follow(), 0
	for ; follower.place != inPayload; n++ {
		if n == len(input) {
			return frame{}, ErrShort
		}
		if follower.head(input[n]); !follower.Framed() {
			return frame{}, errFrame
		}
	}
	first := input[0]
	switch {
	case follower.mask == 0, first&reservedBits != 0:
		return frame{}, errFrame
	case isControl(first) && (first&finalBit == 0 || follower.left > maskSize+maxControl):
		return frame{}, errFrame
	case first&opcodeBits == opClose:
		return frame{}, ErrClosed
	case len(input) < n+maskSize:
		return frame{}, ErrShort
	}
	size := n + follower.Next(input[n:])
	return frame{first, input[n : n+maskSize], input[n+maskSize : size], size, follower.Between()}, nil
}

func (f *frame) appendPayload(b []byte) []byte {
	for i, c := range f.payload {
		b = append(b, c^f.mask[i%maskSize])
	}
	return b
}

// AnswerPing returns the size of the ping or pong at the start of a client's input, or
// zero if no whole one is there. For a ping it appends the answer to b.
func AnswerPing(b, input []byte) (answer []byte, size int) {
	f, err := cutFrame(input)
	if err != nil || !f.whole || !isControl(f.first) {
		return b, 0
	}
	if f.first&opcodeBits == opPing {
		b = f.appendPayload(append(b, finalBit|opPong, byte(len(f.payload))))
	}
	return b, f.size
}

// AppendMessages appends what a client's messages say, as far as input goes. first is the
// length of the first message, or -1 if that has not ended. The error is why it
// read no further, and so is never nil: [ErrShort], [ErrClosed] or an [*Error].
func AppendMessages(b, input []byte) (data []byte, first int, err error) {
	start, first, inMessage := len(b), -1, false
	for {
		f, err := cutFrame(input)
		if err != nil {
			return b, first, err
		}
		if input = input[f.size:]; isControl(f.first) {
			continue
		}
		if inMessage != (f.first&opcodeBits == opContinuation) {
			return b, first, errFrame
		}
		b, inMessage = f.appendPayload(b), f.first&finalBit == 0
		if first < 0 && f.whole && !inMessage {
			first = len(b) - start
		}
	}
}

var errNoDocument = &Error{InvalidPayload, "the first message does not start with a Hocuspocus document's name"}

// HocuspocusDocument returns the name with which each of that protocol's messages starts: a
// length in base 128, and so many bytes. If the message is not whole, it may return [ErrShort].
func HocuspocusDocument(message []byte, whole bool) ([]byte, error) {
	length, n := binary.Uvarint(message)
	switch {
	case n > 0 && length <= uint64(len(message)-n):
		return message[n : n+int(length)], nil
	case n < 0 || whole:
		return nil, errNoDocument
	}
	return nil, ErrShort
}
