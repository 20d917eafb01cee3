package relay

import (
	"errors"
	"io"
	"slices"
	"time"

	"limpet.dev/limpet/internal/door/httpgw/http1"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/websocket"
	"limpet.dev/limpet/internal/netio/eventloop"
)

// An end is one side of an exchange: a body comes from it, and another goes to it.
// No method blocks. An end calls [exchange.advance] when it has news.
type end interface {
	// read returns more of the body, valid until the next read of any end, or
	// eventloop.ErrAgain, io.EOF or a failure.
	read() ([]byte, error)
	// ended reports whether read is known to return io.EOF.
	ended() bool
	// trailer is valid after io.EOF.
	trailer() message.Header

	full() bool
	write([]byte)
	finish(trailer message.Header)
	// sentAt returns when the peer last took some of what is queued for it, if that is known.
	sentAt() time.Duration

	// wire returns nil for HTTP/2.
	wire() *framer
}

type clientEnd interface {
	end
	// respond sends a head. If its Close is set, no other request is to follow.
	respond(resp *http1.Response)
	// gone reports whether the client has stopped sending, and why it no longer receives.
	gone() (hungUp bool, err error)
	// stall says whether the exchange waits for the client, and since when.
	stall(stalled bool, since time.Duration)
	// release ends the exchange. The response is whole unless err is set.
	release(err error)
}

type podEnd interface {
	end
	// response reads the next head, or returns eventloop.ErrAgain or a failure.
	response(*http1.Response) error
	// stoppedReading reports whether the pod takes no more of the request.
	stoppedReading() bool
	// release ends the exchange. If whole, both messages were complete.
	release(whole bool)
}

// A flow is a body on its way from one end to the other.
type flow struct {
	bytes   int64
	moved   time.Duration // when it last did
	blocked bool          // by the receiver
	done    bool
	// plainNames drops the trailer's fields that have odd names.
	plainNames bool
}

// minSplice is the size from which two more system calls cost less than two copies.
const minSplice = 32 << 10

var errTooLarge = errors.New("the body is larger than the route allows")

// move passes on all that it can. A failure is the sender's. A limit of zero is none.
func (f *flow) move(from, to end, limit int64, now time.Duration) error {
	for !f.done {
		blocked := !from.ended() && to.full()
		if blocked != f.blocked {
			f.blocked, f.moved = blocked, now
		}
		if blocked {
			return nil
		}
		if n := splice(from.wire(), to.wire()); n > 0 {
			f.bytes, f.moved = f.bytes+int64(n), now
			continue
		}
		switch data, err := from.read(); {
		case err == nil:
			if f.bytes, f.moved = f.bytes+int64(len(data)), now; limit > 0 && f.bytes > limit {
				return errTooLarge
			}
			to.write(data)
		case eventloop.IsAgain(err):
			return nil
		case isEOF(err):
			f.done, f.moved = true, now
			trailer := from.trailer()
			if f.plainNames {
				trailer = slices.DeleteFunc(slices.Clone(trailer), func(field message.Field) bool { return field.HasOddName() })
			}
			to.finish(trailer)
		default:
			return err
		}
	}
	return nil
}

// isEOF does not unwrap: an end that is wrapped in a failure is not an orderly one.
func isEOF(err error) bool { return err == io.EOF } //nolint:errorlint // see above

// splice moves a body of known length within the kernel.
func splice(from, to *framer) int {
	if from == nil || to == nil || from.body.Ahead() < minSplice || to.out != asIs {
		return 0
	}
	n := to.socket.Splice(from.socket, from.body.Ahead())
	from.body.Skip(n)
	return n
}

// framing is how a body is written.
type framing uint8

const (
	asIs framing = iota
	inChunks
	untilClose
)

// A framer is the bodies of an HTTP/1 connection, to a client or to a pod.
type framer struct {
	socket *eventloop.Socket
	body   http1.Body
	out    framing
	seen   int                // of an incomplete head
	frames websocket.Follower // of its input, in a WebSocket
}

// head returns the next head if it has all come, and else nil. It stays in the input.
func (f *framer) head(fill func(*eventloop.Socket) error) ([]byte, error) {
	for {
		input := f.socket.Input()
		size, err := http1.HeadSize(input, f.seen)
		if size > 0 || err != nil {
			f.seen = 0
			return input[:size], err
		}
		f.seen = len(input)
		if err := fill(f.socket); err != nil {
			return nil, err
		}
	}
}

func (f *framer) read() ([]byte, error) {
	for {
		data, used, err := f.body.Next(f.socket.Input())
		f.socket.Discard(used)
		if f.frames.Framed() {
			f.frames.Pass(data)
		}
		if len(data) > 0 || err != nil {
			return data, err
		}
		switch err := f.socket.Fill(); {
		case err == nil:
		case isEOF(err) && !f.body.EndsAtClose():
			return nil, io.ErrUnexpectedEOF
		default:
			return nil, err
		}
	}
}

func (f *framer) ended() bool { return f.body.Ended() }

func (f *framer) trailer() message.Header { return f.body.Trailer }

func (f *framer) full() bool { return f.socket.Full() }

func (f *framer) write(data []byte) {
	if f.out == inChunks {
		f.socket.WriteDraft(http1.AppendChunk(f.socket.Draft(), data))
	} else {
		f.socket.Write(data)
	}
}

func (f *framer) finish(trailer message.Header) {
	switch f.out {
	case inChunks:
		f.socket.WriteDraft(http1.AppendLastChunk(f.socket.Draft(), trailer))
	case untilClose:
		f.socket.CloseWrite()
	case asIs:
	}
}

func (f *framer) sentAt() time.Duration { return f.socket.SentAt() }

func (f *framer) wire() *framer { return f }

// tunnel makes the rest of the connection one body each way.
func (f *framer) tunnel(protocol []byte) {
	if f.body, f.out = http1.UntilClose(), untilClose; websocket.Is(protocol) {
		f.frames = websocket.Follow()
	}
}
