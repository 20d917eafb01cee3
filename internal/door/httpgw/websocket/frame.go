// Package websocket is as much of RFC 6455 as a proxy needs, with no I/O: where frames
// end, how a connection is opened and closed, and what its first message says.
package websocket

import (
	"crypto/rand"
	"encoding/binary"
	"strings"
)

// The parts of a frame's first two bytes.
const (
	finalBit     = 0x80
	reservedBits = 0x70
	opcodeBits   = 0x0f
	maskBit      = 0x80
	lengthBits   = 0x7f
)

const (
	opContinuation = 0x0
	opBinary       = 0x2
	opClose        = 0x8
	opPing         = 0x9
	opPong         = 0xa
)

const (
	maskSize = 4
	// maxControl is the largest payload of a control frame. The two lengths above it
	// announce a length of two bytes and one of eight.
	maxControl = 125
)

func isData(first byte) bool { return first&opcodeBits <= opBinary }

func isControl(first byte) bool { return first&opcodeBits >= opClose && first&opcodeBits <= opPong }

// A Code says why a connection is closed.
type Code uint16

// The codes that Limpet sends.
const (
	NormalClosure   Code = 1000
	GoingAway       Code = 1001
	ProtocolError   Code = 1002
	InvalidPayload  Code = 1007
	PolicyViolation Code = 1008
	TooBig          Code = 1009
	ServiceRestart  Code = 1012
	TryAgainLater   Code = 1013
	BadGateway      Code = 1014
)

// An Error is a reason to close a connection.
type Error struct {
	Code  Code
	Cause string
}

func (e *Error) Error() string { return e.Cause }

// AppendClose writes a Close frame for a client. A reason that is too long is cut.
func AppendClose(b []byte, code Code, reason string) []byte {
	reason = strings.ToValidUTF8(reason[:min(len(reason), maxControl-2)], "")
	b = append(b, finalBit|opClose, byte(2+len(reason)))
	return append(binary.BigEndian.AppendUint16(b, uint16(code)), reason...)
}

// AppendMaskedClose writes a Close frame for a server.
func AppendMaskedClose(b []byte, code Code) []byte {
	var mask [maskSize]byte
	_, _ = rand.Read(mask[:]) // it never fails
	b = append(append(b, finalBit|opClose, maskBit|2), mask[:]...)
	return binary.BigEndian.AppendUint16(b, uint16(code)^binary.BigEndian.Uint16(mask[:]))
}
