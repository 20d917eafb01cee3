package stream

import (
	"encoding/binary"
	"io"
	"slices"
	"strings"

	"golang.org/x/crypto/cryptobyte"
)

const (
	// maxHello bounds what is read in search of a name, record headers included.
	maxHello         = 64 << 10
	maxRecord        = 16 << 10
	recordHeader     = 5
	messageHeader    = 4
	recordHandshake  = 22
	typeClientHello  = 1
	extensionSNI     = 0
	nameTypeHostname = 0
)

// A helloReader gathers a ClientHello from records that arrive in any pieces.
type helloReader struct {
	from io.Reader // nil if read is all that there is for now
	read []byte
	// wanted is how many bytes were last asked for.
	wanted int
}

// readServerName returns the lower-case SNI name of the ClientHello that begins
// with read, or "", and all that has been read.
func readServerName(from io.Reader, read []byte) (name string, all []byte) {
	h := helloReader{from: from, read: slices.Clip(read)}
	return serverName(h.message()), h.read
}

// message returns the ClientHello's body, or nil.
func (h *helloReader) message() (message []byte) {
	for at := 0; h.has(at+1) && h.read[at] == recordHandshake && h.has(at+recordHeader); {
		size := int(binary.BigEndian.Uint16(h.read[at+3:]))
		if at += recordHeader; size == 0 || size > maxRecord || !h.has(at+size) {
			return nil
		}
		message, at = append(message, h.read[at:at+size]...), at+size
		if len(message) < messageHeader {
			continue
		}
		end := messageHeader + int(binary.BigEndian.Uint32(message)&0xffffff)
		if message[0] != typeClientHello || end > maxHello {
			return nil
		}
		if len(message) >= end {
			return message[messageHeader:end]
		}
	}
	return nil
}

// has reads until there are n bytes. Memory grows with what arrives, not with what is announced.
func (h *helloReader) has(n int) bool {
	const usualHello = 2048
	for h.wanted = n; h.from != nil && len(h.read) < n && n <= maxHello; {
		if len(h.read) == cap(h.read) {
			h.read = slices.Grow(h.read, usualHello)
		}
		got, err := h.from.Read(h.read[len(h.read):cap(h.read)])
		if h.read = h.read[:len(h.read)+got]; err != nil {
			break
		}
	}
	return len(h.read) >= n
}

func serverName(hello cryptobyte.String) string {
	const versionAndRandom = 2 + 32
	var skipped, extensions cryptobyte.String
	if !hello.Skip(versionAndRandom) ||
		!hello.ReadUint8LengthPrefixed(&skipped) || // session
		!hello.ReadUint16LengthPrefixed(&skipped) || // cipher suites
		!hello.ReadUint8LengthPrefixed(&skipped) || // compression
		!hello.ReadUint16LengthPrefixed(&extensions) {
		return ""
	}
	var kind uint16
	var data, names, name cryptobyte.String
	for extensions.ReadUint16(&kind) && extensions.ReadUint16LengthPrefixed(&data) {
		if kind != extensionSNI || !data.ReadUint16LengthPrefixed(&names) {
			continue
		}
		var nameType uint8
		for names.ReadUint8(&nameType) && names.ReadUint16LengthPrefixed(&name) {
			if nameType == nameTypeHostname {
				return strings.TrimSuffix(lowerASCII(name), ".")
			}
		}
	}
	return ""
}

// lowerASCII leaves other letters alone: Unicode would fold some into ASCII.
func lowerASCII(name []byte) string {
	lower := slices.Clone(name)
	for i, c := range lower {
		if 'A' <= c && c <= 'Z' {
			lower[i] += 'a' - 'A'
		}
	}
	return string(lower)
}
