package snapshot

import "strings"

// A Template is text with parts of the request in it.
type Template []Part

// A Part is some text, or a variable, for which Text may be a name.
type Part struct {
	Variable Variable
	Text     string
}

// A Variable is something that a request has.
type Variable uint8

// The variables. Those from VarClient on may hold any bytes, and are for keys and scripts alone.
const (
	NoVariable    Variable = iota
	VarGroup               // Text is the digit of a group in the rule's regular expression
	VarScheme              // http or https
	VarHost                // without a port
	VarAuthority           // the Host header
	VarPath                // still escaped
	VarURI                 // path and query
	VarEscapedURI          // the same, as the value of a query parameter
	VarQuery               // without its question mark
	VarQueryMark           // the question mark, if there is a query
	VarMethod

	VarClient // Text is as the Name of a [Source] of kind ClientIP
	VarHeader
	VarCookie
	VarParameter

	VarLocal // Text names one that a [Script] sets
	VarHops  // X-Forwarded-For as it came, and then the client
	VarPort  // that of the client's URL
	VarTLS   // on, if the client used TLS
	// VarServerName is the ServerName of the rule's [Script], or else the request's host.
	VarServerName
)

// EndsWith reports whether the template ends in that text.
func (t Template) EndsWith(text string) bool {
	return len(t) > 0 && t[len(t)-1].Variable == NoVariable && strings.HasSuffix(t[len(t)-1].Text, text)
}
