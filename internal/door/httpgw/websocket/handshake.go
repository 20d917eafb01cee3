package websocket

import (
	"bytes"
	"crypto/sha1"
	"encoding/base64"
	"errors"
	"slices"

	"limpet.dev/limpet/internal/door/httpgw/message"
)

// The fields of a handshake.
const (
	keyField        = "Sec-WebSocket-Key"
	versionField    = "Sec-WebSocket-Version"
	acceptField     = "Sec-WebSocket-Accept"
	protocolField   = "Sec-WebSocket-Protocol"
	extensionsField = "Sec-WebSocket-Extensions"
)

const acceptSuffix = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"

var (
	errHandshake = errors.New("a WebSocket needs Sec-WebSocket-Version: 13, and a Sec-WebSocket-Key of 16 bytes in base 64")
	errAgreement = &Error{BadGateway, "the pod chose another subprotocol or extension than the client was told"}
)

// Is reports whether an Upgrade field names WebSocket alone.
func Is(upgrade []byte) bool { return bytes.EqualFold(upgrade, []byte("websocket")) }

// Subprotocol returns the first that a request offers of those named or, with no names, of all.
func Subprotocol(request message.Header, names ...string) []byte {
	for _, f := range request {
		if !f.Is(protocolField) {
			continue
		}
		for offer := range bytes.SplitSeq(f.Value, []byte(",")) {
			if offer = bytes.TrimSpace(offer); len(offer) > 0 && (names == nil || slices.Contains(names, string(offer))) {
				return offer
			}
		}
	}
	return nil
}

// Accept returns the fields of a 101 that is sent in a server's place. It agrees to no
// extension, since the server may not, so it removes their offer from the request.
func Accept(request *message.Header, subprotocol []byte) (message.Header, error) {
	key, _ := request.Get(keyField)
	version, _ := request.Get(versionField)
	if nonce, err := base64.StdEncoding.AppendDecode(nil, key); err != nil || len(nonce) != 16 || string(version) != "13" {
		return nil, errHandshake
	}
	*request = slices.DeleteFunc(*request, func(f message.Field) bool { return f.Is(extensionsField) })
	sum := sha1.Sum(slices.Concat(key, []byte(acceptSuffix)))
	response := message.Header{{Name: []byte(acceptField), Value: base64.StdEncoding.AppendEncode(nil, sum[:])}}
	if subprotocol != nil {
		response.Add([]byte(protocolField), subprotocol)
	}
	return response, nil
}

// CheckAgreement fails if the server's own 101 contradicts that of [Accept].
func CheckAgreement(response message.Header, subprotocol []byte) *Error {
	extensions, _ := response.Get(extensionsField)
	if chosen := Subprotocol(response); len(extensions) > 0 || chosen != nil && !bytes.Equal(chosen, subprotocol) {
		return errAgreement
	}
	return nil
}
