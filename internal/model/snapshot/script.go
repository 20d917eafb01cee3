package snapshot

import "regexp"

// A Script is what nginx's snippets ask of a rule, beyond its other filters. Its statements
// run in order before the guard: they may answer, or give the request another path and rule.
type Script struct {
	Statements []Statement
	Headers    ScriptHeaders
	// Host, if set, runs first, and once for a request. Then Locations may take the request from the rule.
	Host      *Script
	Locations []Location
	// ServerName is the host that the rule was written for, unless that is a wildcard.
	ServerName string
	// NotFound answers 404 to whatever passes the guard, for a rule without backends.
	NotFound bool
	// Decides says that some of this may answer a request or change its path.
	Decides bool
}

// A Statement does one thing with a request.
type Statement struct {
	Action Action
	// Name is the variable of SetVariable.
	Name string
	// Value is that variable's, the subject of If, or the target or body of the others.
	Value Template
	// Pattern is what Rewrite asks of the path, and If of its subject. Without one, If compares with Other.
	Pattern *Pattern
	Other   Template
	Negated bool
	// Status is that of Return. It makes a Rewrite redirect.
	Status int
	// Then follows an If that holds, or a Rewrite that matches.
	Then []Statement
	// Headers, if set, replace the script's once an If has held.
	Headers *ScriptHeaders
}

// An Action is a kind of [Statement].
type Action uint8

// The actions.
const (
	SetVariable Action = iota
	If                 // without Pattern or Other, it holds unless Value is empty or 0
	Return
	Rewrite // its Value is as the Target of a [PathEdit]
	Reroute // ends the script, and finds the rule of the new path
	Break   // ends the script, keeps the rule, and skips the rule's redirect and rewrite
)

// IsRedirect reports whether the Value of a Return with that status is a location.
func IsRedirect(status int) bool {
	return 301 <= status && status <= 308 && (status < 304 || status > 306)
}

// A Pattern is a regular expression, with the size of its program: a match costs up to that much for each byte.
type Pattern struct {
	*regexp.Regexp
	Size int
}

// ScriptHeaders are the edits of a script. Each list is applied in order.
type ScriptHeaders struct {
	// Input edits the request before the guard, and ToPod when it is forwarded.
	Input, ToPod []*HeaderEdit
	// FromPod edits the pod's response, and Response then edits that and Limpet's own answers.
	FromPod, Response []*HeaderEdit
	// ContentType, if set, is that of a Return's body.
	ContentType string
}

// A Location takes the requests that it matches. Of a list, the first does, unless it yields.
type Location struct {
	// Match has a path alone. Size is that of its Regex, as in a [Pattern].
	Match Match
	Size  int
	// Yields lets any later location outrank this one, except another prefix.
	Yields bool
	// Rule is nil where the request keeps its own.
	Rule *Rule
}

// Replacements change a pod's redirects and cookies. Of each list, the first that matches applies.
type Replacements struct {
	// Redirect is for Location and Refresh, and the others for the attributes of Set-Cookie.
	Redirect, CookiePath, CookieDomain []Replacement
	CookieFlags                        []CookieFlags
}

// CookieFlags change the attributes of the cookies whose name Pattern matches.
type CookieFlags struct {
	Pattern *Pattern
	// Set has whole attributes, such as SameSite=Lax, and Remove has names.
	Set, Remove []string
}

// A Replacement puts To in place of a whole value that Pattern matches, or else in place of
// From at its start. For a cookie's domain, From must be the whole name.
type Replacement struct {
	Pattern  *Pattern
	From, To Template
}
