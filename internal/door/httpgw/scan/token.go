package scan

import (
	"bytes"
	"encoding/base64"
	"strings"
)

// Claim returns a field of the JSON Web Token in a value of Authorization, or nothing. It
// verifies nothing. The result is the Field's, and lasts until that is used again.
func (f *Field) Claim(path Path, authorization []byte) []byte {
	const scheme = "Bearer "
	if len(authorization) < len(scheme) || !strings.EqualFold(string(authorization[:len(scheme)]), scheme) {
		return nil
	}
	_, rest, _ := bytes.Cut(authorization[len(scheme):], dot)
	payload, _, signed := bytes.Cut(rest, dot)
	if !signed {
		return nil
	}
	f.Reset(path)
	var decoded [192]byte
	for payload = bytes.TrimRight(payload, "="); len(payload) > 0; {
		piece := payload[:min(len(payload), len(decoded)/3*4)]
		n, err := base64.RawURLEncoding.Decode(decoded[:], piece)
		if f.Feed(decoded[:n]) || err != nil {
			break
		}
		payload = payload[len(piece):]
	}
	return f.Value()
}

var dot = []byte{'.'}
