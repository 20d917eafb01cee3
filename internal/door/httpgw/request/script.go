package request

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/snapshot"
)

// One request's scripts may take only so many steps, and fewer on the event loop. A match takes
// its pattern's size for each byte. The prices bound its text at 256 KiB, in 16,384 pieces.
const (
	maxSteps   = 4 << 20
	loopSteps  = 128 << 10
	byteSteps  = 16
	pieceSteps = 256
)

// An origin says how a piece of a value has to be escaped. The later are the less safe.
type origin uint8

const (
	written origin = iota // by the script's author
	inURL                 // sent as a part of the URL, with its escapes
	anyText               // decoded, or from a header
	address               // the client's, which may not be known
)

type piece struct {
	text   string
	origin origin
}

// scriptState is what a request's scripts have set. Other requests have none.
type scriptState struct {
	locals map[string][]piece
	// path is as nginx's $uri: wholly decoded, and without doubled slashes.
	path string
	// groups are places in subject, unless untried has yet to be matched with it.
	subject piece
	groups  []int
	untried *regexp.Regexp
	// header, if set, is the request's before the edits for its pod.
	header message.Header
	steps  int
}

func (r *Request) script() *scriptState {
	if r.scripted == nil {
		r.scripted = new(scriptState)
		r.SetScriptPath(r.Raw)
	}
	return r.scripted
}

// ScriptPath returns the path as scripts read it.
func (r *Request) ScriptPath() string { return r.script().path }

// SetScriptPath takes a path with its escapes.
func (r *Request) SetScriptPath(raw string) {
	path := r.Decode(raw, text.Everything)
	for strings.Contains(path, "//") {
		path = strings.ReplaceAll(path, "//", "/")
	}
	r.script().path = path
}

// UseGroupsOf makes $1 and the rest those of a rule's expression, if it has one.
func (r *Request) UseGroupsOf(match *regexp.Regexp) {
	if match != nil {
		s := r.script()
		s.subject, s.untried = piece{s.path, anyText}, match
	}
}

// KeepHeader lets templates go on reading the header as it is now.
func (r *Request) KeepHeader() { r.script().header = append(message.Header{}, r.Head.Header...) }

// Overspent reports whether the scripts have passed their limit. No value or match counts then.
func (r *Request) Overspent() bool { return r.scripted != nil && r.scripted.steps > maxSteps }

// ScriptsSlow reports whether the scripts have taken more steps than an event loop should.
func (r *Request) ScriptsSlow() bool { return r.scripted != nil && r.scripted.steps > loopSteps }

func (r *Request) spend(steps int) bool {
	r.script().steps += min(steps, maxSteps+1)
	return !r.Overspent()
}

// Set gives a variable its value.
func (r *Request) Set(name string, t snapshot.Template) { r.setLocal(name, r.pieces(t)) }

func (r *Request) setLocal(name string, value []piece) {
	s := r.script()
	if s.locals == nil {
		s.locals = map[string][]piece{}
	}
	s.locals[name] = value
}

// Text returns a template's value as it is. It reports false if that has the client's address, which is not known.
func (r *Request) Text(t snapshot.Template) (value string, known bool) {
	whole := r.whole(t)
	return whole.text, whole.origin != address || r.UseClient()
}

func (r *Request) whole(t snapshot.Template) (whole piece) {
	pieces := r.pieces(t)
	if len(pieces) == 1 {
		return pieces[0]
	}
	start := len(r.Buf)
	for _, p := range pieces {
		r.Buf, whole.origin = append(r.Buf, p.text...), max(whole.origin, p.origin)
	}
	whole.text = text.View(r.Since(start))
	return whole
}

// Matches tries a template's value, and sets the groups. Its second result is as that of [Request.Text].
func (r *Request) Matches(p snapshot.Pattern, t snapshot.Template) (matches, known bool) {
	subject := r.whole(t)
	return r.match(p, subject), subject.origin != address || r.UseClient()
}

// MatchesText is [Request.Matches] for a decoded path.
func (r *Request) MatchesText(p snapshot.Pattern, subject string) bool {
	return r.match(p, piece{subject, anyText})
}

// MatchesURL is [Request.Matches] for text that has its escapes.
func (r *Request) MatchesURL(p snapshot.Pattern, subject string) bool {
	return r.match(p, piece{subject, inURL})
}

func (r *Request) match(p snapshot.Pattern, subject piece) bool {
	s := r.script()
	s.subject, s.groups, s.untried = subject, nil, nil
	if !r.spend(min(len(subject.text)+1, maxSteps/p.Size+1) * p.Size) {
		return false
	}
	if s.groups = p.FindStringSubmatchIndex(subject.text); s.groups == nil && strings.HasSuffix(subject.text, "\n") {
		s.groups = p.FindStringSubmatchIndex(subject.text[:len(subject.text)-1]) // PCRE's $ also matches before a last newline
	}
	for i, name := range p.SubexpNames() {
		if name != "" && s.groups != nil {
			r.setLocal(strings.ToLower(name), []piece{s.group(i)})
		}
	}
	return s.groups != nil
}

func (s *scriptState) group(n int) piece {
	if s.untried != nil {
		s.groups, s.untried = s.untried.FindStringSubmatchIndex(s.subject.text), nil
	}
	if 2*n >= len(s.groups) || s.groups[2*n] < 0 {
		return piece{}
	}
	return piece{s.subject.text[s.groups[2*n]:s.groups[2*n+1]], max(s.subject.origin, inURL)}
}

// pieces leaves out the empty ones.
func (r *Request) pieces(t snapshot.Template) (all []piece) {
	for _, part := range t {
		from := len(all)
		if part.Variable == snapshot.VarLocal {
			all = append(all, r.script().locals[part.Text]...)
		} else {
			all = append(all, r.piece(part))
		}
		steps := 0
		for _, p := range all[from:] {
			steps += pieceSteps + byteSteps*len(p.text)
		}
		if !r.spend(steps) {
			return nil
		}
	}
	return slices.DeleteFunc(all, func(p piece) bool { return p.text == "" })
}

func (r *Request) piece(part snapshot.Part) piece {
	switch part.Variable {
	case snapshot.NoVariable:
		return piece{part.Text, written}
	case snapshot.VarGroup:
		return r.script().group(int(part.Text[0] - '0'))
	case snapshot.VarPath:
		return piece{r.ScriptPath(), anyText}
	case snapshot.VarURI, snapshot.VarEscapedURI:
		return piece{r.Expand(snapshot.Template{part}, nil), inURL}
	case snapshot.VarQuery:
		return piece{strings.TrimPrefix(text.View(r.Head.Query), "?"), inURL}
	case snapshot.VarQueryMark:
		if len(r.Head.Query) > 1 {
			return piece{"?", inURL}
		}
		return piece{}
	case snapshot.VarParameter:
		return piece{r.valueIn(strings.TrimPrefix(text.View(r.Head.Query), "?"), "&", part.Text), inURL}
	case snapshot.VarCookie:
		return piece{r.valueIn(r.sentField("Cookie"), ";", part.Text), anyText}
	case snapshot.VarHeader:
		return piece{r.sentField(part.Text), anyText}
	case snapshot.VarClient:
		return piece{string(r.ClientText()), address}
	case snapshot.VarHops:
		if r.sentFor == "" {
			return piece{string(r.ClientText()), address}
		}
		return piece{text.View(r.Join(r.sentFor, ", ", text.View(r.ClientText()))), address}
	case snapshot.VarServerName:
		return piece{cmp.Or(r.ServerName, r.Host), inURL}
	case snapshot.VarPort:
		return piece{r.publicPort(), inURL}
	case snapshot.VarTLS:
		if r.Secure {
			return piece{"on", inURL}
		}
		return piece{}
	}
	return piece{r.plainVariable(part.Variable), inURL}
}

// valueIn finds a cookie or a parameter as nginx does: by its name in any letter case, and without decoding it.
func (r *Request) valueIn(list, separator, name string) string {
	r.spend(len(list))
	for pair := range strings.SplitSeq(list, separator) {
		if key, value, ok := strings.Cut(pair, "="); ok && message.EqualFold(text.Bytes(text.Trim(key)), name) {
			return text.Trim(value)
		}
	}
	return ""
}

// sentField returns a header as the client sent it.
func (r *Request) sentField(name string) string {
	switch name {
	case "X-Forwarded-For":
		return r.sentFor
	case "X-Real-Ip":
		return r.sentRealIP
	case "Upgrade":
		return text.View(r.Head.Upgrade)
	case "X-Forwarded-Proto":
		if !r.Trusted {
			return r.sentProto
		}
	}
	current := r.Head.Header
	if kept := r.script().header; kept != nil {
		r.Head.Header = kept
	}
	r.spend(len(r.Head.Header))
	value, _ := r.FieldList(name)
	r.Head.Header = current
	return value
}
