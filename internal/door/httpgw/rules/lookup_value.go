package rules

// A look-up that has no URL: each rule is given a request with the question's value where it reads one.

import (
	"context"
	"net/url"
	"slices"
	"strings"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/lookup"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/session/cookie"
)

// givenField carries a key that has been decoded already, or that no head can hold.
const givenField = "Limpet-Look-Up"

func (l *look) byRule(ctx context.Context, r *rule) {
	for _, b := range r.backends {
		if b.Pool == "" || !l.Pools(b.Pool) || b.Pod != nil {
			continue
		}
		before := len(l.answers)
		if len(b.sources) == 0 || r.Status != 0 { // no key matters
			l.followAt(ctx, b)
			continue
		}
		for i := range b.sources {
			s := &b.sources[i]
			if l.bySource(ctx, b, s); isAlwaysPresent(s) {
				break
			}
		}
		if !slices.ContainsFunc(l.answers[before:], func(a lookup.Answer) bool { return a.Pool == b.Pool && a.Source == "" }) {
			x := l.enter(r, l.head())
			x.backend = b
			l.add(x, lookup.Answer{}) // says what the route reads, should no other answer count
		}
	}
}

func isAlwaysPresent(s *source) bool {
	return s.Kind == snapshot.ClientIP || s.Kind == snapshot.HostName || s.Kind == snapshot.IssuedCookie || s.Kind == snapshot.IssuedHeader
}

// followAt sends a request without a key to that backend of its rule.
func (l *look) followAt(ctx context.Context, b *backend) {
	x := l.enter(b.rule, l.head())
	if x.backend = b; b.rule.Status == 0 {
		x.todo[0], x.anyWeight = b, true
	}
	l.follow(ctx, x, lookup.Answer{})
}

func (l *look) bySource(ctx context.Context, b *backend, s *source) {
	issued := s.Kind == snapshot.IssuedCookie || s.Kind == snapshot.IssuedHeader
	switch {
	case l.Digest != affinity.Key{}:
		if _, carried := b.pool.TicketOf(l.Digest); carried == issued || issued && b.pool.Stats().Pins > 0 {
			x := l.enter(b.rule, l.head())
			x.backend, x.source, x.todo = b, s, []stage{pick{b}}
			l.follow(ctx, x, lookup.Answer{Doubtful: issued})
		}
	case !l.supplies(b, s):
	case l.Client.IsValid():
		l.follow(ctx, l.enter(b.rule, l.head()), lookup.Answer{})
	case issued:
		// The name may be the application's, and a key then its value.
		l.follow(ctx, l.enter(b.rule, l.withCookie(s, b.issuer.Name, l.Cookie+strings.TrimSpace(l.Value))), lookup.Answer{Doubtful: l.Cookie == ""})
	case l.Cookie != "":
		if x := l.enter(b.rule, l.withCookie(s, s.Name, l.Cookie)); x.value(b, s) != "" && !cookie.IsValue(l.Cookie) {
			l.follow(ctx, x, lookup.Answer{})
		}
	default:
		l.byValue(ctx, b, s)
	}
}

// takeDigest gives the exchange the session that the question's digest stands for.
func (l *look) takeDigest(x *Exchange) {
	if s := &x.session; x.source != nil {
		s.Key, s.Mode = l.Digest, affinity.Pinned
		if t, carried := x.backend.pool.TicketOf(l.Digest); carried && x.backend.issuer != nil {
			s.Mode, s.Ticket = affinity.Carried, t
		} else if x.backend.learns {
			s.Mode = x.source.Mode()
		}
	}
}

// supplies reports whether the question has all that a request's key at the source is made of.
func (l *look) supplies(b *backend, s *source) bool {
	var client, cookies, other bool
	for _, part := range s.Parts() {
		switch part.Kind {
		case snapshot.ClientIP:
			client = true
		case snapshot.IssuedCookie, snapshot.IssuedHeader, snapshot.AppCookie, snapshot.LearnCookie:
			cookies = true
		case snapshot.Composed:
			for _, p := range b.Policy.Template {
				client, cookies = client || p.Variable == snapshot.VarClient, cookies || p.Variable == snapshot.VarCookie
				other = other || p.Variable != snapshot.NoVariable && p.Variable != snapshot.VarClient && p.Variable != snapshot.VarCookie
			}
		default:
			other = true
		}
	}
	switch {
	case l.URL != nil:
		return !client
	case l.Client.IsValid():
		return !cookies && !other
	case l.Cookie != "":
		return !client && !other
	}
	return cookies || other
}

// withCookie returns a head with the pasted cookies. A value alone gets the name.
func (l *look) withCookie(s *source, name, pasted string) *message.Request {
	head := l.head()
	switch {
	case s.Kind == snapshot.IssuedHeader:
		for word := range strings.FieldsFuncSeq(pasted, func(c rune) bool { return strings.ContainsRune("=;: ", c) }) {
			if cookie.IsValue(word) {
				pasted = word
			}
		}
		head.Header.Add(text.Bytes(name), text.Bytes(pasted))
	case l.Cookie == "" || !strings.Contains(strings.TrimRight(pasted, "="), "="):
		head.Header.Add(text.Bytes("Cookie"), text.Bytes(name+"="+pasted))
	default:
		head.Header.Add(text.Bytes("Cookie"), text.Bytes(pasted))
	}
	return head
}

// byValue follows each key that the question's value may be at a source. People copy a key
// from a URL or a header as well as from their application's log, where it is decoded.
func (l *look) byValue(ctx context.Context, b *backend, s *source) {
	trimmed := strings.TrimSpace(l.Value)
	decoded := l.enter(b.rule, l.carrying(s, trimmed)).value(b, s)
	if decoded == "" {
		decoded = trimmed
	}
	values := []string{decoded, trimmed, l.Value}
	onlyPlus := strings.ReplaceAll(trimmed, "+", " ") == decoded // which is as likely to be itself as a space
	if onlyPlus {
		values[0], values[1] = trimmed, decoded
	}
	given := b.rule.reading(s)
	for _, value := range slices.Compact(values) {
		head := l.head()
		head.Header.Add(text.Bytes(givenField), text.Bytes(value))
		likely := value == decoded || value == trimmed && onlyPlus
		l.follow(ctx, l.enter(given, head), lookup.Answer{Source: s.String(), Decoded: value != trimmed && value != l.Value, Doubtful: !likely})
	}
}

// carrying returns a head that has the value, as a client would have written it, at the source.
func (l *look) carrying(s *source, value string) *message.Request {
	head := l.head()
	switch s.Kind {
	case snapshot.HostName:
		head.Host = text.Bytes(value)
	case snapshot.Header, snapshot.LearnHeader:
		if name, rest, ok := strings.Cut(value, ":"); ok && strings.EqualFold(name, s.Name) {
			value = text.Trim(rest)
		}
		head.Header.Add(text.Bytes(s.Name), text.Bytes(value))
	case snapshot.JWT:
		words := strings.Fields("Bearer " + value)
		head.Header.Add(text.Bytes("Authorization"), text.Bytes("Bearer "+words[len(words)-1]))
	case snapshot.AppCookie, snapshot.LearnCookie:
		head = l.withCookie(s, s.Name, value)
	case snapshot.Query:
		pair := url.QueryEscape(s.Name) + "="
		if value = strings.TrimPrefix(value, "?"); !strings.Contains("&"+value, "&"+pair) {
			value = pair + strings.ReplaceAll(strings.TrimSpace(l.Value), "&", "%26")
		}
		head.Query = text.Bytes("?" + value)
	case snapshot.Path:
		head.Path = text.Bytes(strings.NewReplacer("{key}", strings.ReplaceAll(value, "/", "%2F"), "{key...}", value).Replace(s.Name))
	}
	return head
}

// reading returns a copy of the rule whose backends find the key of that source in [givenField].
func (r *rule) reading(s *source) *rule {
	given := &rule{Rule: r.Rule, owner: r.owner, weight: r.weight}
	for _, b := range r.backends {
		c := *b
		c.rule, c.sources = given, slices.Clone(b.sources)
		for i, other := range c.sources {
			if other.Kind == s.Kind && other.Name == s.Name {
				c.sources[i] = source{Source: snapshot.Source{Kind: snapshot.Header, Name: givenField, Follows: other.Mode() == affinity.Learned}}
			}
		}
		c.stages = needed(backendStages, &c)
		given.backends = append(given.backends, &c)
	}
	return given
}
