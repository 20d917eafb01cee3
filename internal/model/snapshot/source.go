package snapshot

import (
	"slices"
	"strings"

	"limpet.dev/limpet/affinity"
)

// A Source is a place where a request may have its key, or where a response may hand one out.
type Source struct {
	Kind SourceKind
	// Name is that of the header, cookie or query parameter. For ClientIP it may be a
	// forwarding header, whose value is the key if no trusted proxy names the client.
	// The other kinds say what it is.
	Name string
	// Pair has the halves of a source of kind Joined. The second may be Joined too.
	Pair *[2]Source

	// Preset is the word that stood for this source, if one did. Only presets set the rest.
	Preset string
	// Follows says that only a response starts a session: an unknown value makes no pin.
	Follows   bool
	Handshake Handshake
	End       End
}

// SourceKind is a kind of [Source].
type SourceKind uint8

// The kinds of source.
const (
	ClientIP     SourceKind = iota
	IssuedCookie            // Limpet's cookie; always present, since it is issued when missing
	IssuedHeader            // the same value, in the header Cookie.Name
	AppCookie
	Header
	Query
	Path // Name has whole segments: any of them *, and one {key} or a last {key...}
	LearnHeader
	LearnCookie
	Composed   // Policy.Template; absent if all its variables are empty
	HostName   // the request's host, without its port
	Joined     // both of Pair; absent if either is
	JWT        // Name is a field of the bearer token's claims, as for JSON
	JSON       // Name is a field of the request's body: names with dots between them, and \. for a dot
	LearnJSON  // Name is a field of the response's body, or of its first events
	LearnText  // Name is text near the start of the response's body, with {key} in it
	MQTT       // the client id in CONNECT, on TCP or in a WebSocket
	Hocuspocus // the document that a WebSocket's first message names
)

// A Handshake limits a source that learns to the responses that open its protocol's sessions.
type Handshake uint8

// The handshakes. Each answers a GET that has no key.
const (
	AnyResponse       Handshake = iota
	EventStream                 // the response is a text/event-stream
	EngineIOHandshake           // the request has the query parameter EIO
)

// An End is the way in which a protocol says that a session is over.
type End uint8

// The ends.
const (
	EndsUnsaid       End = iota
	EndsOnDelete         // the pod accepts a DELETE that has the key
	EndsWithResponse     // the response that handed out the key ends
	EndsOnEngineIO       // Engine.IO's close packet passes, or its WebSocket closes
)

// Learns reports whether responses hand out the source's values.
func (s Source) Learns() bool {
	return s.Kind == LearnHeader || s.Kind == LearnCookie || s.Kind == LearnJSON || s.Kind == LearnText
}

// Mode says how a value that a request has at the source finds its pod.
func (s Source) Mode() affinity.Mode {
	if s.Follows || s.Learns() {
		return affinity.Learned
	}
	return affinity.Pinned
}

// Parts returns the sources that a Joined one is made of, or else the source alone.
func (s Source) Parts() []Source {
	if s.Kind != Joined {
		return []Source{s}
	}
	return append(s.Pair[0].Parts(), s.Pair[1].Parts()...)
}

var sourceWords = [...]string{
	ClientIP: "client-ip", IssuedCookie: "cookie", IssuedHeader: "issued-header", Composed: "hash",
	AppCookie: "cookie", Header: "header", Query: "query", Path: "path", HostName: "host", JWT: "jwt", JSON: "json",
	LearnHeader: "learn-header", LearnCookie: "learn-cookie", LearnJSON: "learn-json", LearnText: "learn-text",
	MQTT: "mqtt", Hocuspocus: "hocuspocus",
}

// String returns the source in the words of limpet.dev/affinity.
func (s Source) String() string {
	switch {
	case s.Preset != "":
		return s.Preset
	case s.Kind == Joined:
		return s.Pair[0].String() + "+" + s.Pair[1].String()
	case s.Name == "":
		return sourceWords[s.Kind]
	}
	return sourceWords[s.Kind] + ":" + s.Name
}

// Describe returns sources as limpet.dev/affinity would list them.
func Describe(sources []Source) string {
	words := make([]string, len(sources))
	for i, s := range sources {
		words[i] = s.String()
	}
	return strings.Join(slices.Compact(words), ",")
}

// FieldNames splits the Name of a source of kind JWT, JSON or LearnJSON.
func FieldNames(field string) []string {
	var names []string
	var name []byte
	for i := 0; i < len(field); i++ {
		switch {
		case field[i] == '.':
			names, name = append(names, string(name)), name[:0]
			continue
		case field[i] == '\\' && i+1 < len(field):
			i++
		}
		name = append(name, field[i])
	}
	return append(names, string(name))
}
