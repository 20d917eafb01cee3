// Package http2 is the server's side of HTTP/2, with no I/O and no goroutine, so that
// an event loop can run it. The frames are read by golang.org/x/net/http2 and the
// fields coded by its hpack; the streams, flow control and limits are here.
package http2

import (
	"bytes"
	"errors"

	frames "golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"limpet.dev/limpet/internal/door/httpgw/http1"
)

const (
	// Preface is what every connection begins with.
	Preface = frames.ClientPreface
	// MaxStreams bounds the open requests of one connection.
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
	input  bytes.Reader
	framer *frames.Framer
	list   fieldList
	block  bytes.Buffer
	names  map[string]string // of responses' fields, to their lower case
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

// A Conn is one client's connection. It sends when asked, whether or not the wire keeps
// up: its user must stop asking, and stop calling [Conn.Step].
type Conn struct {
	wire    Wire
	scratch *Scratch
	open    func(*Stream)
	decoder *hpack.Decoder
	encoder *hpack.Encoder
	phase   phase

	streams     map[uint32]*Stream
	lastSeen    uint32
	lastOpened  uint32
	lastIgnored uint32 // frames of a stream that was reset or refused may be on their way
	block       block

	in                inflow
	streamIn          int
	out, newStreamOut int64
}

// NewConn greets a client, which may send window bytes of bodies ahead. Each request
// is passed to open, which must set the stream's Owner.
func NewConn(wire Wire, scratch *Scratch, window int, open func(*Stream)) *Conn {
	window = max(window, firstWindow)
	c := &Conn{
		wire: wire, scratch: scratch, open: open, streams: map[uint32]*Stream{},
		encoder: hpack.NewEncoder(&scratch.block),
		in:      newInflow(window), out: firstWindow, newStreamOut: firstWindow,
		streamIn: max(window/4*3, firstWindow), // one stream whose pod is stuck leaves room for the others
	}
	c.decoder = hpack.NewDecoder(tableSize, func(f hpack.HeaderField) { c.decoder.SetEmitEnabled(scratch.list.add(f)) })
	c.writeSettings(
		frames.Setting{ID: frames.SettingMaxConcurrentStreams, Val: MaxStreams},
		frames.Setting{ID: frames.SettingInitialWindowSize, Val: uint32(c.streamIn)},
		frames.Setting{ID: frames.SettingMaxHeaderListSize, Val: http1.MaxHead},
	)
	c.writeWindowUpdate(0, window-firstWindow)
	return c
}

// Step acts on the next frame of the input, and reports false if that has not all come.
// After an error the client has been told, and the connection is aborted.
func (c *Conn) Step() (more bool, err error) {
	if c.phase == aborted {
		return false, nil
	}
	if more, err = c.step(); err == nil {
		return more, nil
	}
	code, ok := errors.AsType[frames.ConnectionError](err)
	if !ok { // a frame was too short for its type
		code = errFrameSize
	}
	c.writeGoAway(c.lastOpened, frames.ErrCode(code))
	c.Abort(code)
	return false, code
}

const (
	errProtocol    = frames.ConnectionError(frames.ErrCodeProtocol)
	errFrameSize   = frames.ConnectionError(frames.ErrCodeFrameSize)
	errFlowControl = frames.ConnectionError(frames.ErrCodeFlowControl)
	errCompression = frames.ConnectionError(frames.ErrCodeCompression)
	errCalm        = frames.ConnectionError(frames.ErrCodeEnhanceYourCalm)
)

func (c *Conn) step() (bool, error) {
	input := c.wire.Input()
	if c.phase == beforePreface {
		if n := min(len(input), len(Preface)); string(input[:n]) != Preface[:n] {
			return false, errProtocol
		} else if n < len(Preface) {
			return false, nil
		}
		c.wire.Discard(len(Preface))
		c.phase = beforeSettings
		return true, nil
	}
	if len(input) < frameHead {
		return false, nil
	}
	size := frameHead + (int(input[0])<<16 | int(input[1])<<8 | int(input[2]))
	if size > frameHead+maxFrame {
		return false, errFrameSize
	} else if size > len(input) {
		return false, nil
	}
	c.scratch.input.Reset(input[:size])
	head, err := c.scratch.framer.ReadFrameHeader()
	if err != nil {
		return false, err
	}
	if !c.expects(head) {
		return false, errProtocol
	}
	frame, err := c.scratch.framer.ReadFrameForHeader(head)
	c.wire.Discard(size) // now, since the frame is a copy and owners may read other sockets
	if err == nil {
		return true, c.act(frame)
	}
	if bad, ok := errors.AsType[frames.StreamError](err); ok {
		return false, frames.ConnectionError(bad.Code) // a head that is not decoded spoils all later ones
	}
	return false, err
}

// expects reports whether a frame may come now.
func (c *Conn) expects(f frames.FrameHeader) bool {
	switch {
	case c.phase == beforeSettings:
		return f.Type == frames.FrameSettings && !f.Flags.Has(frames.FlagSettingsAck)
	case c.block.stream != 0:
		return f.Type == frames.FrameContinuation && f.StreamID == c.block.stream
	}
	switch f.Type {
	case frames.FrameContinuation, frames.FramePushPromise:
		return false
	case frames.FrameHeaders:
		return f.StreamID%2 == 1
	case frames.FrameData, frames.FrameRSTStream, frames.FrameWindowUpdate:
		return f.StreamID == 0 || f.StreamID%2 == 1 && f.StreamID <= c.lastSeen
	default:
		return true
	}
}

func (c *Conn) act(frame frames.Frame) error {
	switch f := frame.(type) {
	case *frames.HeadersFrame:
		if f.HasPriority() && f.Priority.StreamDep == f.StreamID {
			return errProtocol
		}
		c.block = block{stream: f.StreamID, last: f.StreamEnded()}
		return c.takeFragment(f.HeaderBlockFragment(), f.HeadersEnded())
	case *frames.ContinuationFrame:
		return c.takeFragment(f.HeaderBlockFragment(), f.HeadersEnded())
	case *frames.DataFrame:
		return c.takeData(f)
	case *frames.WindowUpdateFrame:
		return c.takeWindowUpdate(f)
	case *frames.RSTStreamFrame:
		if s := c.streams[f.StreamID]; s != nil {
			s.forget(errCancelled)
			s.Owner.Receive(nil)
		}
	case *frames.SettingsFrame:
		return c.takeSettings(f)
	case *frames.PingFrame:
		if !f.IsAck() {
			c.write(frames.FramePing, frames.FlagPingAck, 0, f.Data[:])
		} else if f.Data == leavingPing && c.phase == leaving {
			c.Leave()
		}
	case *frames.GoAwayFrame:
		c.Leave()
	case *frames.PriorityFrame: // otherwise ignored: streams take turns
		if f.StreamDep == f.StreamID {
			return errProtocol
		}
	}
	return nil
}

func (c *Conn) takeSettings(f *frames.SettingsFrame) error {
	if f.IsAck() {
		return nil
	}
	if f.NumSettings() > maxSettings {
		return errCalm
	}
	before := c.newStreamOut
	for i := range f.NumSettings() {
		setting := f.Setting(i)
		if err := setting.Valid(); err != nil {
			return err
		}
		if setting.ID == frames.SettingHeaderTableSize {
			c.encoder.SetMaxDynamicTableSize(setting.Val) // it keeps to 4 KiB at most
		} else if setting.ID == frames.SettingInitialWindowSize {
			c.newStreamOut = int64(setting.Val)
		}
	}
	if change := c.newStreamOut - before; change != 0 {
		for _, s := range c.streams {
			if s.out += change; s.out > maxWindow {
				return errFlowControl
			}
		}
	}
	c.phase = max(c.phase, serving)
	c.write(frames.FrameSettings, frames.FlagSettingsAck, 0, nil)
	return nil
}

// Arriving reports whether the client is in the middle of its greeting or of a head.
func (c *Conn) Arriving() bool { return c.phase < serving || c.block.stream != 0 }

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

// Rebuke is Leave for a client that makes too much work.
func (c *Conn) Rebuke() { c.leave(frames.ErrCodeEnhanceYourCalm) }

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
	c.phase, c.block = aborted, block{}
	for _, s := range c.streams {
		s.forget(err)
	}
}
