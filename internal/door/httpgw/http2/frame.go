package http2

import (
	"encoding/binary"

	frames "golang.org/x/net/http2"
)

const (
	frameHead = 9
	// maxFrame is the payload that every peer takes. Larger ones would hold up other streams.
	maxFrame = 16 << 10
)

// peekFrame reads the frameHead bytes that b starts with. size includes them.
func peekFrame(b []byte) (size int, kind frames.FrameType, flags frames.Flags) {
	return frameHead + int(binary.BigEndian.Uint32(b)>>8), frames.FrameType(b[3]), frames.Flags(b[4])
}

// appendFrame writes into the wire's own space, which saves the copy that a Framer makes.
func appendFrame(b []byte, kind frames.FrameType, flags frames.Flags, stream uint32, payload []byte) []byte {
	n := len(payload)
	b = append(b, byte(n>>16), byte(n>>8), byte(n), byte(kind), byte(flags))
	return append(binary.BigEndian.AppendUint32(b, stream), payload...)
}

func (c *Conn) write(kind frames.FrameType, flags frames.Flags, stream uint32, payload []byte) {
	if c.phase != aborted {
		c.wire.WriteDraft(appendFrame(c.wire.Draft(), kind, flags, stream, payload))
	}
}

func (c *Conn) writeNumbers(kind frames.FrameType, stream uint32, numbers ...uint32) {
	payload := make([]byte, 0, 8)
	for _, n := range numbers {
		payload = binary.BigEndian.AppendUint32(payload, n)
	}
	c.write(kind, 0, stream, payload)
}

func (c *Conn) writeGoAway(last uint32, code frames.ErrCode) {
	c.writeNumbers(frames.FrameGoAway, 0, last, uint32(code))
}

func (c *Conn) writeReset(stream uint32, code frames.ErrCode) {
	c.lastIgnored = max(c.lastIgnored, stream)
	c.writeNumbers(frames.FrameRSTStream, stream, uint32(code))
}

func (c *Conn) writeWindowUpdate(stream uint32, n int) {
	if n > 0 {
		c.writeNumbers(frames.FrameWindowUpdate, stream, uint32(n))
	}
}

func (c *Conn) writeSettings(settings ...frames.Setting) {
	var payload []byte
	for _, s := range settings {
		payload = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(payload, uint16(s.ID)), s.Val)
	}
	c.write(frames.FrameSettings, 0, 0, payload)
}
