package gke

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

const (
	cookieName     = "GCLB"
	defaultTimeout = 30 * time.Second
)

// Fields are those of a BackendConfig's spec, in v1 and v1beta1.
var Fields = dialect.Table{
	{Names: []string{"sessionAffinity.affinityType"}, Level: dialect.Different, Note: "`GENERATED_COOKIE` (the cookie `GCLB`) and `CLIENT_IP` hold a pod, not a node, and a scale-up moves no session."},
	{Names: []string{"sessionAffinity.affinityCookieTtlSec"}, Level: dialect.Different, Note: "Slides while the session is in use."},
	{Names: []string{"timeoutSec"}, Level: dialect.Different, Note: "Bounds the whole response, but not a WebSocket."},
	{Names: []string{"connectionDraining.drainingTimeoutSec"}, Level: dialect.Different, Note: "Without it, the default is 30 seconds and not 0."},
	{Names: []string{"customRequestHeaders.headers", "customResponseHeaders.headers"}, Level: dialect.Different, Note: "Fixed values only: a header with a `{variable}` is removed."},
	{Names: []string{"healthCheck"}, Level: dialect.Unneeded, Note: "A pod's readiness probe decides."},
	{Names: []string{"logging"}, Level: dialect.Unneeded, Note: "See `--access-log`."},
	{Names: []string{"cdn"}, Level: dialect.Unsupported, Note: "Keep it on the balancer in front of Limpet."},
	{Names: []string{"iap"}, Level: dialect.Closes, Note: "If `enabled`."},
	{Names: []string{"securityPolicy"}, Level: dialect.Closes, Note: "If it has a `name`."},
}

// A backendConfig is what one BackendConfig asks for.
type backendConfig struct {
	// closed, if set, says why its routes answer 503.
	closed            string
	sources           []snapshot.Source
	cookieTTL, total  time.Duration
	drain             *time.Duration
	request, response snapshot.HeaderEdit
}

func (c *backendConfig) apply(r *ir.Path) {
	backend := &r.Rule.Backends[0]
	switch {
	case c == nil:
		return
	case c.closed != "":
		*backend, r.Guarded = ir.ClosedBackend(c.closed), true
		return
	}
	if own := r.Service.Annotations; c.sources != nil && !own.Has(native.AnnotationAffinity) {
		if backend.Policy.Sources = c.sources; backend.Policy.Has(snapshot.IssuedCookie) && !own.Has(native.AnnotationCookie) {
			backend.Policy.Cookie = snapshot.Cookie{Name: cookieName, Path: "/", HTTPOnly: true, MaxAge: c.cookieTTL, Expires: c.cookieTTL}
		}
	}
	if c.drain != nil {
		backend.DrainTimeout = *c.drain
	}
	r.Rule.Timeouts.Total, backend.RequestHeaders, backend.ResponseHeaders = c.total, c.request, c.response
}

// A specReader reads a BackendConfig field by field, so that a bad one spoils no other.
type specReader struct {
	*dialect.Reporter
	config *unstructured.Unstructured
}

func (s specReader) at(path string) dialect.Field {
	return dialect.At(objects.BackendConfig.RefOf(s.config), strings.TrimSuffix("spec."+path, "."))
}

// specValue returns the value at a dotted path, or nil. ok is false if it is there but bad.
func specValue[T any](s specReader, path, example string) (value *T, ok bool) {
	raw, _, err := unstructured.NestedFieldNoCopy(s.config.Object, strings.Split(s.at(path).Path, ".")...)
	if err != nil {
		s.Fail(dialect.CodeBadValue, s.at(path), "what should hold this field is not an object", "write it as a field of its own, such as "+example)
		return nil, false
	}
	text, _ := json.Marshal(raw) // it was read from JSON
	if p := decodeJSON(string(text), &value, example); p != nil {
		s.BadValue(s.at(path), p)
		return nil, false
	}
	return value, true
}

func (s specReader) seconds(path string, least, most int64) *time.Duration {
	n, _ := specValue[int64](s, path, "30")
	if n == nil {
		return nil
	}
	if *n < least || *n > most {
		s.Fail(dialect.CodeBadValue, s.at(path), fmt.Sprintf("%d is out of range", *n), fmt.Sprintf("write %d to %d seconds", least, most))
		return nil
	}
	return new(time.Duration(*n) * time.Second)
}

func (g reader) backendConfig(object *unstructured.Unstructured) *backendConfig {
	s := specReader{g.Reporter, object}
	c := &backendConfig{
		total:    defaultTimeout,
		drain:    s.seconds("connectionDraining.drainingTimeoutSec", 0, 3600),
		request:  s.headers("customRequestHeaders.headers"),
		response: s.headers("customResponseHeaders.headers"),
	}
	if total := s.seconds("timeoutSec", 1, 1<<31-1); total != nil {
		c.total = *total
	}
	if ttl := s.seconds("sessionAffinity.affinityCookieTtlSec", 0, 86400); ttl != nil {
		c.cookieTTL = *ttl
	}
	if kind, _ := specValue[string](s, "sessionAffinity.affinityType", "GENERATED_COOKIE"); kind != nil && *kind != "" {
		var p *dialect.Problem
		c.sources, p = dialect.OneOf(map[string][]snapshot.Source{
			"NONE": nil, "CLIENT_IP": {{Kind: snapshot.ClientIP}}, "GENERATED_COOKIE": {{Kind: snapshot.IssuedCookie}},
		})(*kind)
		if p != nil {
			s.BadValue(s.at("sessionAffinity.affinityType"), p)
		}
	}

	closeFor := func(path string) {
		c.closed = fmt.Sprintf("%s has spec.%s, which Limpet cannot enforce", s.at("").Object, path)
		s.Fail(dialect.CodeGuardClosed, s.at(path), "Limpet cannot enforce this, so the routes that use it answer 503", "enforce it on the balancer in front of Limpet, then remove it here")
	}
	for _, path := range s.checkFields("") {
		closeFor(path)
	}
	if on, ok := specValue[bool](s, "iap.enabled", "true"); !ok || on != nil && *on {
		closeFor("iap")
	}
	if name, ok := specValue[string](s, "securityPolicy.name", "NAME"); !ok || name != nil && *name != "" {
		closeFor("securityPolicy")
	}
	return c
}

// checkFields reports the fields below a path that will not be acted on. It
// returns those that look like a misspelt guard.
func (s specReader) checkFields(below string) (guards []string) {
	known := map[string]dialect.Support{}
	for _, support := range Fields {
		for _, path := range support.Names {
			if rest, ok := strings.CutPrefix(path, below); ok {
				name, _, nested := strings.Cut(rest, ".")
				if known[name] = support; nested {
					known[name] = dialect.Support{}
				}
			}
		}
	}
	raw, _, _ := unstructured.NestedFieldNoCopy(s.config.Object, strings.Split(s.at(below).Path, ".")...)
	fields, _ := raw.(map[string]any)
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		switch support, ok := known[name]; {
		case !ok:
			nearest := dialect.Typo(name, slices.Sorted(maps.Keys(known)))
			s.FailWith(dialect.CodeUnsupported, s.at(fmt.Sprintf("%s%.60s", below, name)), dialect.Misspelt("a BackendConfig has no such field", nearest))
			if known[nearest].Level == dialect.Closes {
				guards = append(guards, name)
			}
		case support.Level == "":
			s.checkFields(below + name + ".")
		default:
			s.Unsupported(s.at(below+name), support)
		}
	}
	return guards
}

func (s specReader) headers(path string) (edit snapshot.HeaderEdit) {
	lines, _ := specValue[[]string](s, path, `["X-Name: value"]`)
	if lines == nil {
		return edit
	}
	for i, line := range *lines {
		at := s.at(fmt.Sprintf("%s[%d]", path, i))
		name, value, _ := strings.Cut(line, ":")
		value = strings.Trim(value, " \t")
		switch p := cmp.Or(dialect.CheckEditableHeader(name), dialect.CheckHeaderValue(value)); {
		case p != nil:
			s.BadValue(at, p)
		case strings.Contains(value, "{"): // a pod that trusts it must not get the client's own
			s.Fail(dialect.CodeUnsupported, at, "Limpet has none of Google's variables, and removes this header", "read X-Real-IP for the client's address, or set it on the balancer in front under another name")
			edit.Remove = append(edit.Remove, name)
		default:
			edit.Set = append(edit.Set, snapshot.HeaderField{Name: name, Value: value})
		}
	}
	return edit
}
