package dialect

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

var framing = []string{"connection", "content-length", "expect", "keep-alive", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade"}

// Frames reports whether a header says where a message ends or what its connection
// does. An edit of one could make a pod see other requests than Limpet did.
func Frames(header string) bool { return slices.Contains(framing, strings.ToLower(header)) }

// CheckHeaderName accepts a token.
func CheckHeaderName(name string) *Problem {
	if !httpguts.ValidHeaderFieldName(name) {
		return Bad(fmt.Sprintf("%.60q is not a valid name", name), "use letters, digits, - and _")
	}
	return nil
}

// CheckHeaderValue accepts what is safe in a header.
func CheckHeaderValue(value string) *Problem {
	if !httpguts.ValidHeaderFieldValue(value) {
		return Bad(fmt.Sprintf("%.60q has a line break or another control character", value), "write it on one line")
	}
	return nil
}

// CheckEditableHeader refuses the fields that frame or address a message.
func CheckEditableHeader(name string) *Problem {
	if Frames(name) || strings.EqualFold(name, "Host") {
		return Bad(name+" belongs to the connection, and cannot be set", "leave it out")
	}
	return CheckHeaderName(name)
}
