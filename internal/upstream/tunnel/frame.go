package tunnel

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"strconv"
)

// This is the part of SPDY/3.1 that a port-forward client uses. The usual
// library, moby/spdystream, reports a reset or a lost tunnel as a clean end of
// file, and holds a megabyte of compressor for each tunnel.

type frameKind uint16

const (
	dataFrame   frameKind = 0
	synFrame    frameKind = 1
	replyFrame  frameKind = 2
	resetFrame  frameKind = 3
	pingFrame   frameKind = 6
	goAwayFrame frameKind = 7

	controlBit = 1 << 31
	version    = 3
	flagFin    = 1
)

// A frame is a frame's head. Its payload is still to be read.
type frame struct {
	kind    frameKind
	id      uint32 // of the stream, or of the ping
	fin     bool
	payload int
}

// readFrame reads the next frame's head. It skips the rest of a control frame:
// the server's headers say nothing, so they are never decompressed.
func readFrame(r *bufio.Reader) (frame, error) {
	head, err := r.Peek(8)
	if err != nil {
		return frame{}, err
	}
	first, second := binary.BigEndian.Uint32(head), binary.BigEndian.Uint32(head[4:])
	_, _ = r.Discard(8)
	f, length := frame{fin: second>>24&flagFin != 0}, int(second&0xffffff)
	if first&controlBit == 0 {
		f.id, f.payload = first, length
		return f, nil
	}
	if f.kind = frameKind(first); first>>16&0x7fff != version || f.kind == dataFrame || length < 4 {
		return frame{}, fmt.Errorf("the server sent %08x%08x, which starts no SPDY/3 frame", first, second)
	}
	id, err := r.Peek(4)
	if err != nil {
		return frame{}, io.ErrUnexpectedEOF
	}
	f.id = binary.BigEndian.Uint32(id)
	_, err = r.Discard(length)
	return f, err
}

func appendHead(b []byte, first uint32, fin bool, length int) []byte {
	second := uint32(length)
	if fin {
		second |= flagFin << 24
	}
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(b, first), second)
}

func appendControl(b []byte, kind frameKind, fin bool, payload []byte) []byte {
	return append(appendHead(b, controlBit|version<<16|uint32(kind), fin, len(payload)), payload...)
}

func appendData(b []byte, stream uint32, fin bool, payload []byte) []byte {
	return append(appendHead(b, stream, fin, len(payload)), payload...)
}

func appendPing(b []byte, id uint32) []byte {
	return appendControl(b, pingFrame, false, binary.BigEndian.AppendUint32(nil, id))
}

// appendPair opens a connection's two streams: id for errors, on which the
// client never writes, and id+2 for data.
func appendPair(b []byte, id uint32, port uint16) []byte {
	b = appendControl(b, synFrame, true, synPayload(id, "error", id, port))
	return appendControl(b, synFrame, false, synPayload(id+2, "data", id, port))
}

func synPayload(stream uint32, streamType string, request uint32, port uint16) []byte {
	fields := [...]string{
		"streamtype", streamType,
		"port", strconv.Itoa(int(port)),
		"requestid", strconv.FormatUint(uint64(request), 10),
	}
	headers := binary.BigEndian.AppendUint32(nil, uint32(len(fields)/2))
	for _, field := range fields {
		headers = append(binary.BigEndian.AppendUint32(headers, uint32(len(field))), field...)
	}

	b := binary.BigEndian.AppendUint32(nil, stream)
	b = append(b, 0, 0, 0, 0, 0, 0) // no parent stream, priority or slot
	// All of a tunnel's headers form one zlib stream. Ours holds stored blocks,
	// each followed by the empty one that makes the reader hand it over.
	if stream == 1 {
		b = append(b, 0x78, 0x01)
	}
	return appendStored(appendStored(b, headers), nil)
}

func appendStored(b, block []byte) []byte {
	b = binary.LittleEndian.AppendUint16(append(b, 0), uint16(len(block)))
	return append(binary.LittleEndian.AppendUint16(b, ^uint16(len(block))), block...)
}
