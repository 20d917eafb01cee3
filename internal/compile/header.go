package compile

import (
	"fmt"
	"strings"

	"golang.org/x/net/http/httpguts"

	"limpet.dev/limpet/internal/compile/dialect"
)

func checkHeaderName(name string) *problem {
	if !httpguts.ValidHeaderFieldName(name) {
		return badValue(fmt.Sprintf("%.60q is not a valid name", name), "use letters, digits, - and _")
	}
	return nil
}

func checkHeaderValue(value string) *problem {
	if !httpguts.ValidHeaderFieldValue(value) {
		return badValue(fmt.Sprintf("%.60q has a line break or another control character", value), "write it on one line")
	}
	return nil
}

// checkEditableHeader refuses the fields that frame or address a message.
func checkEditableHeader(name string) *problem {
	if dialect.Frames(name) || strings.EqualFold(name, "Host") {
		return badValue(name+" belongs to the connection, and cannot be set", "leave it out")
	}
	return checkHeaderName(name)
}
