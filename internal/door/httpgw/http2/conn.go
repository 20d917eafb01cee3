// Package http2 is HTTP/2 with clients and with pods. It has no I/O and no goroutine, so that
// an event loop can run it. The frames are read by golang.org/x/net/http2 and the
// fields coded by its hpack; the streams, flow control and limits are here.
package http2

import (
	"bytes"

	frames "golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"limpet.dev/limpet/internal/door/httpgw/http1"
)

const (
	// Preface is what every connection begins with.
	Preface = frames.ClientPreface
	// PrefaceHead is the part of it that HTTP/1 reads as a head.
	PrefaceHead = "PRI * HTTP/2.0\r\n\r\n"
	// MaxStreams bounds the open requests of one client's connection.
	MaxStreams = 128

	maxSettings = 64 // in one frame
	tableSize   = 4 << 10
	anyStream   = 1<<31 - 1
)

// leavingPing follows the first GOAWAY. Its answer shows that no request is still on its way.
var leavingPing = [8]byte{'l', 'e', 'a', 'v', 'i', 'n', 'g'}

// A Wire is a connection's bytes. No method blocks.
type Wire interface {
	Input() []byte
	Discard(n int)
	// Draft returns space to append to, and pass to WriteDraft.
	Draft() []byte
	WriteDraft([]byte)
}

// A Scratch is the working memory that the connections of one goroutine share, so
// that an idle one holds little.
type Scratch struct {
	input   bytes.Reader
	framer  *frames.Framer
	head    block
	list    fieldList
	encoded bytes.Buffer
	names   map[string]string // of the fields that are sent, to their lower case
}

// NewScratch returns a Scratch.
func NewScratch() *Scratch {
	s := &Scratch{names: map[string]string{}}
	s.framer = frames.NewFramer(nil, &s.input)
	s.framer.AllowIllegalReads = true // it would check the order of frames across connections
	s.framer.SetReuseFrames()
	return s
}

type phase uint8

const (
	beforePreface phase = iota
	beforeSettings
	serving
	leaving // the client has been told to start no more requests
	left    // it has been told which was the last
	aborted
)

// A Conn is one connection, from a client or to a pod. It sends when asked, whether or not the wire keeps
// up: its user must stop asking, and stop calling [Conn.Step].
type Conn struct {
	wire    Wire
	scratch *Scratch
	open    func(*Stream) // nil on a connection to a pod
	decoder *hpack.Decoder
	encoder *hpack.Encoder
	decoded int64
	phase   phase

	streams     map[uint32]*Stream
	maxStreams  int // that a pod takes
	lastSeen    uint32
	lastOpened  uint32
	lastIgnored uint32 // frames of a stream that was reset or refused may be on their way

	measured int // of the input: the frames of a head that is incomplete
	inHead   bool

	in                inflow
	streamIn          int
	out, newStreamOut int64
}

// NewConn greets a client, which may send window bytes of bodies ahead. Each request
// is passed to open, which must set the stream's Owner.
func NewConn(wire Wire, scratch *Scratch, window int, open func(*Stream)) *Conn {
	window = max(window, firstWindow/2*3)
	c := newConn(wire, scratch, window, max(window/4*3, firstWindow)) // one stream whose pod is stuck leaves room for the others
	c.open = open
	c.greet(frames.Setting{ID: frames.SettingMaxConcurrentStreams, Val: MaxStreams})
	return c
}

func newConn(wire Wire, scratch *Scratch, window, streamWindow int) *Conn {
	c := &Conn{
		wire: wire, scratch: scratch, streams: map[uint32]*Stream{}, encoder: hpack.NewEncoder(&scratch.encoded),
		in: newInflow(window), streamIn: streamWindow, out: firstWindow, newStreamOut: firstWindow,
	}
	c.decoder = hpack.NewDecoder(tableSize, func(f hpack.HeaderField) { c.decoder.SetEmitEnabled(scratch.list.add(f)) })
	return c
}

func (c *Conn) greet(own frames.Setting) {
	c.writeSettings(own,
		frames.Setting{ID: frames.SettingInitialWindowSize, Val: uint32(c.streamIn)},
		frames.Setting{ID: frames.SettingMaxHeaderListSize, Val: http1.MaxHead},
	)
	c.writeWindowUpdate(0, c.in.size-firstWindow)
}

func (c *Conn) newStream(id uint32) *Stream {
	s := &Stream{conn: c, id: id, in: newInflow(c.streamIn), out: c.newStreamOut, expected: -1}
	c.streams[id] = s
	return s
}

// Decoded returns the size of all the heads so far, which is the measure of their cost.
func (c *Conn) Decoded() int64 { return c.decoded }

// Arriving reports whether the client is in the middle of its greeting or of a head.
func (c *Conn) Arriving() bool { return c.phase < serving || c.inHead }

// GoAway asks the client to start no more requests. Those on their way are still served.
func (c *Conn) GoAway() {
	if c.phase == serving {
		c.phase = leaving
		c.writeGoAway(anyStream, frames.ErrCodeNo)
		c.write(frames.FramePing, 0, 0, leavingPing[:])
	}
}

// Leave takes no more requests. The client may safely send them elsewhere.
func (c *Conn) Leave() { c.leave(frames.ErrCodeNo) }

// RejectFlood is Leave for a client that makes too much work.
func (c *Conn) RejectFlood() { c.leave(frames.ErrCodeEnhanceYourCalm) }

func (c *Conn) leave(code frames.ErrCode) {
	if c.phase < left {
		c.phase = left
		c.writeGoAway(c.lastOpened, code)
	}
}

// Left reports whether the connection takes no more requests.
func (c *Conn) Left() bool { return c.phase >= left }

// Abort fails every stream without calling its owner, and sends nothing from then on.
func (c *Conn) Abort(err error) {
	c.phase = aborted
	for _, s := range c.streams {
		s.forget(err)
	}
}
