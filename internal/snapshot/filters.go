package snapshot

// Filters are what a rule does besides choosing a pod.
type Filters struct {
	RequestHeaders, ResponseHeaders HeaderEdit
	// Redirect, if set, answers instead of a backend.
	Redirect *Redirect
	// Host, if set, replaces the Host header towards the pod.
	Host string
	// Rewrite, if set, changes the path towards the pod.
	Rewrite *PathEdit
	// MaxBody, if positive, refuses larger request bodies with 413.
	MaxBody int64
}

// A HeaderEdit changes header fields. Compile has checked names and values.
type HeaderEdit struct {
	Set, Add []HeaderField
	Remove   []string
}

// A HeaderField is one line of a header.
type HeaderField struct{ Name, Value string }

// A Redirect sends the client to its own URL with the given parts replaced.
type Redirect struct {
	Status       int
	Scheme, Host string
	// Port, if zero, is the default of Scheme if that is set, and else the request's.
	Port uint16
	Path *PathEdit
}

// A PathEdit replaces a path, or the part of it that the rule's prefix matched.
type PathEdit struct {
	PrefixOnly bool
	With       string
}
