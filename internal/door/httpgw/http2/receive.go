package http2

import (
	"errors"

	frames "golang.org/x/net/http2"
)

// Step acts on the next frame of the input, and reports false if that has not all come.
// After an error the peer has been told, and the connection is aborted.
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
	if whole, err := c.measure(input); !whole {
		return false, err
	}
	for {
		if err := c.takeFrame(); err != nil || c.scratch.head.stream == 0 {
			c.scratch.head.stream = 0
			return err == nil, err
		}
	}
}

// measure reports whether input starts with a whole frame, and all that continue it. Until
// then a head stays in the wire's input, where its memory is accounted for.
func (c *Conn) measure(input []byte) (whole bool, err error) {
	for rest := input[c.measured:]; len(rest) >= frameHead; rest = input[c.measured:] {
		size, kind, flags := peekFrame(rest)
		c.inHead = c.inHead || kind == frames.FrameHeaders
		switch {
		case size > frameHead+maxFrame:
			return false, errFrameSize
		case c.measured+size > maxBlock:
			return false, errCalm
		case (c.measured > 0) != (kind == frames.FrameContinuation):
			return false, errProtocol
		case size > len(rest):
			return false, nil
		case !c.inHead || flags.Has(frames.FlagHeadersEndHeaders):
			c.measured, c.inHead = 0, false
			return true, nil
		}
		c.measured += size
	}
	return false, nil
}

func (c *Conn) takeFrame() error {
	input := c.wire.Input()
	size, _, _ := peekFrame(input)
	c.scratch.input.Reset(input[:size])
	head, err := c.scratch.framer.ReadFrameHeader()
	if err != nil {
		return err
	}
	if !c.expects(head) {
		return errProtocol
	}
	frame, err := c.scratch.framer.ReadFrameForHeader(head)
	c.wire.Discard(size) // now, since the frame is a copy and owners may read other sockets
	if err == nil {
		return c.act(frame)
	}
	if bad, ok := errors.AsType[frames.StreamError](err); ok {
		return frames.ConnectionError(bad.Code) // a head that is not decoded spoils all later ones
	}
	return err
}

// expects reports whether a frame may come now.
func (c *Conn) expects(f frames.FrameHeader) bool {
	if c.phase == beforeSettings {
		return f.Type == frames.FrameSettings && !f.Flags.Has(frames.FlagSettingsAck)
	}
	switch f.Type {
	case frames.FrameContinuation:
		return f.StreamID == c.scratch.head.stream
	case frames.FramePushPromise:
		return false
	case frames.FrameHeaders:
		return f.StreamID%2 == 1 && (!c.toPod() || f.StreamID <= c.lastSeen)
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
		c.scratch.head = block{stream: f.StreamID, last: f.StreamEnded(), coded: c.scratch.head.coded[:0]}
		return c.takeFragment(f.HeaderBlockFragment(), f.HeadersEnded())
	case *frames.ContinuationFrame:
		return c.takeFragment(f.HeaderBlockFragment(), f.HeadersEnded())
	case *frames.DataFrame:
		return c.takeData(f)
	case *frames.WindowUpdateFrame:
		return c.takeWindowUpdate(f)
	case *frames.RSTStreamFrame:
		if s := c.streams[f.StreamID]; s != nil {
			err := errCancelled
			if c.toPod() {
				err = podsReset(f.ErrCode)
			}
			s.forget(err)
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
		if c.toPod() {
			c.takeGoAway(f.LastStreamID)
		} else {
			c.Leave()
		}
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
	if c.phase == beforeSettings {
		c.maxStreams = maxPodStreams
	}
	before := c.newStreamOut
	for i := range f.NumSettings() {
		setting := f.Setting(i)
		if err := setting.Valid(); err != nil {
			return err
		}
		switch setting.ID {
		case frames.SettingHeaderTableSize:
			c.encoder.SetMaxDynamicTableSize(setting.Val) // it keeps to 4 KiB at most
		case frames.SettingMaxConcurrentStreams:
			c.maxStreams = int(min(setting.Val, maxPodStreams))
		case frames.SettingInitialWindowSize:
			c.newStreamOut = int64(setting.Val)
		default: // the others allow more than is used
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
