package relay

import (
	"net/http"
	"strings"

	"limpet.dev/limpet/internal/door/httpgw/message"
)

// appendFields copies a header of net/http.
func appendFields(fields message.Header, h http.Header) message.Header {
	size := 0
	for name, values := range h {
		for _, v := range values {
			size += len(name) + len(v)
		}
	}
	text := make([]byte, 0, size)
	keep := func(s string) []byte {
		text = append(text, s...)
		return text[len(text)-len(s) : len(text) : len(text)]
	}
	for name, values := range h {
		for _, v := range values {
			fields.Add(keep(name), keep(v))
		}
	}
	return fields
}

// announce restores the Trailer field, which net/http moves out of a header.
func announce(fields message.Header, trailer http.Header) message.Header {
	for name := range trailer {
		fields.Add([]byte("Trailer"), []byte(name))
	}
	return fields
}

// headerOf copies fields for net/http.
func headerOf(fields message.Header) http.Header {
	size := 0
	for _, f := range fields {
		size += len(f.Name) + len(f.Value)
	}
	var text strings.Builder
	text.Grow(size)
	keep := func(b []byte) string {
		text.Write(b)
		return text.String()[text.Len()-len(b):]
	}
	h, values := make(http.Header, len(fields)), make([]string, len(fields))
	for i, f := range fields {
		name := http.CanonicalHeaderKey(keep(f.Name))
		if values[i] = keep(f.Value); h[name] == nil {
			h[name] = values[i : i+1 : i+1]
		} else {
			h[name] = append(h[name], values[i])
		}
	}
	return h
}
