package compile

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

const (
	gkeCookie  = "GCLB"
	gkeTimeout = 30 * time.Second
)

// gkeFields are those of a BackendConfig's spec, in v1 and v1beta1.
var gkeFields = []Support{
	{Names: []string{"sessionAffinity.affinityType"}, Level: Different, Note: "`GENERATED_COOKIE` (the cookie `GCLB`) and `CLIENT_IP` hold a pod, not a node, and a scale-up moves no session."},
	{Names: []string{"sessionAffinity.affinityCookieTtlSec"}, Level: Different, Note: "Slides while the session is in use."},
	{Names: []string{"timeoutSec"}, Level: Different, Note: "Bounds the whole response, but not a WebSocket."},
	{Names: []string{"connectionDraining.drainingTimeoutSec"}, Level: Different, Note: "Without it, the default is 30 seconds and not 0."},
	{Names: []string{"customRequestHeaders.headers", "customResponseHeaders.headers"}, Level: Different, Note: "Fixed values only: a header with a `{variable}` is removed."},
	{Names: []string{"healthCheck"}, Level: Unneeded, Note: "A pod's readiness probe decides."},
	{Names: []string{"logging"}, Level: Unneeded, Note: "See `--access-log`."},
	{Names: []string{"cdn"}, Level: Unsupported, Note: "Keep it on the balancer in front of Limpet."},
	{Names: []string{"iap"}, Level: Closes, Note: "If `enabled`."},
	{Names: []string{"securityPolicy"}, Level: Closes, Note: "If it has a `name`."},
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

func (c *backendConfig) apply(r *route) {
	backend := &r.rule.Backends[0]
	switch {
	case c == nil:
		return
	case c.closed != "":
		*backend, r.guarded = closedBackend(c.closed), true
		return
	}
	if own := r.service.notes(); c.sources != nil && !own.has(AnnotationAffinity) {
		if backend.Policy.Sources = c.sources; backend.Policy.Has(snapshot.IssuedCookie) && !own.has(AnnotationCookie) {
			backend.Policy.Cookie = snapshot.Cookie{Name: gkeCookie, Path: "/", HTTPOnly: true, MaxAge: c.cookieTTL, Expires: c.cookieTTL}
		}
	}
	if c.drain != nil {
		backend.DrainTimeout = *c.drain
	}
	r.rule.Timeouts.Total, backend.RequestHeaders, backend.ResponseHeaders = c.total, c.request, c.response
}

// A specReader reads a BackendConfig field by field, so that a bad one spoils no other.
type specReader struct {
	*reporter
	object *unstructured.Unstructured
}

func (s specReader) at(path string) field {
	return field{objects.BackendConfig.RefOf(s.object), strings.TrimSuffix("spec."+path, ".")}
}

// specValue returns the value at a dotted path, or nil. ok is false if it is there but bad.
func specValue[T any](s specReader, path, example string) (value *T, ok bool) {
	raw, _, err := unstructured.NestedFieldNoCopy(s.object.Object, strings.Split(s.at(path).path, ".")...)
	if err != nil {
		s.fail(CodeBadValue, s.at(path), "what should hold this field is not an object", "write it as a field of its own, such as "+example)
		return nil, false
	}
	text, _ := json.Marshal(raw) // it was read from JSON
	if p := decodeJSON(string(text), &value, example); p != nil {
		s.badValue(s.at(path), p)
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
		s.fail(CodeBadValue, s.at(path), fmt.Sprintf("%d is out of range", *n), fmt.Sprintf("write %d to %d seconds", least, most))
		return nil
	}
	return new(time.Duration(*n) * time.Second)
}

func (g gkeReader) backendConfig(object *unstructured.Unstructured) *backendConfig {
	s := specReader{&g.reporter, object}
	c := &backendConfig{
		total:    gkeTimeout,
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
		var p *problem
		c.sources, p = oneOf(map[string][]snapshot.Source{
			"NONE": nil, "CLIENT_IP": {{Kind: snapshot.ClientIP}}, "GENERATED_COOKIE": {{Kind: snapshot.IssuedCookie}},
		})(*kind)
		if p != nil {
			s.badValue(s.at("sessionAffinity.affinityType"), p)
		}
	}

	closeFor := func(path string) {
		c.closed = fmt.Sprintf("%s has spec.%s, which Limpet cannot enforce", s.at("").object, path)
		s.fail(CodeGuardClosed, s.at(path), "Limpet cannot enforce this, so the routes that use it answer 503", "enforce it on the balancer in front of Limpet, then remove it here")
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
	known := map[string]Support{}
	for _, support := range gkeFields {
		for _, path := range support.Names {
			if rest, ok := strings.CutPrefix(path, below); ok {
				name, _, nested := strings.Cut(rest, ".")
				if known[name] = support; nested {
					known[name] = Support{}
				}
			}
		}
	}
	raw, _, _ := unstructured.NestedFieldNoCopy(s.object.Object, strings.Split(s.at(below).path, ".")...)
	fields, _ := raw.(map[string]any)
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		switch support, ok := known[name]; {
		case !ok:
			nearest, edits := finding.Nearest(name, slices.Sorted(maps.Keys(known)))
			s.failWith(CodeUnsupported, s.at(fmt.Sprintf("%s%.60s", below, name)), misspelt("a BackendConfig has no such field", nearest))
			if known[nearest].Level == Closes && edits <= 2 {
				guards = append(guards, name)
			}
		case support.Level == "":
			s.checkFields(below + name + ".")
		default:
			s.unsupported(s.at(below+name), support)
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
		switch p := cmp.Or(checkEditableHeader(name), checkHeaderValue(value)); {
		case p != nil:
			s.badValue(at, p)
		case strings.Contains(value, "{"): // a pod that trusts it must not get the client's own
			s.fail(CodeUnsupported, at, "Limpet has none of Google's variables, and removes this header", "read X-Real-IP for the client's address, or set it on the balancer in front under another name")
			edit.Remove = append(edit.Remove, name)
		default:
			edit.Set = append(edit.Set, snapshot.HeaderField{Name: name, Value: value})
		}
	}
	return edit
}
