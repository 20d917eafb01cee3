package gatewayapi

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"limpet.dev/limpet/internal/model/snapshot"
)

var methods = []string{"GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH"}

// A match is one way into a rule.
type match struct {
	snapshot.Match
	// precedence is compared in order, and the greater wins.
	precedence [5]int
}

// identity is the same for matches that say the same, with or without defaults.
// Sessions are bound to it: it must never change.
func (m match) identity() string {
	var parts []string
	for i, list := range [][]snapshot.ValueMatch{m.Headers, m.Query} {
		for _, v := range list {
			parts = append(parts, fmt.Sprintf("%d %q %q %t", i, v.Name, v.Value, v.Regex != nil))
		}
	}
	slices.Sort(parts)
	path := fmt.Sprintf("%q exact=%t", m.Path, m.PathKind == snapshot.PathExact)
	if m.Regex != nil {
		path = fmt.Sprintf("%q regex", m.Regex)
	}
	return strings.Join(append(parts, path, m.Method), " ")
}

func compileMatches[Spec any](field string, specs []Spec, compile func(string, Spec) (match, *problem)) ([]match, *problem) {
	if bad := tooMany(field, len(specs), maxMatches); bad != nil {
		return nil, bad
	}
	if len(specs) == 0 {
		specs = make([]Spec, 1)
	}
	matches := make([]match, len(specs))
	for i, spec := range specs {
		var bad *problem
		if matches[i], bad = compile(index(field, i), spec); bad != nil {
			return nil, bad
		}
	}
	return matches, nil
}

func httpMatch(field string, spec gatewayv1.HTTPRouteMatch) (m match, bad *problem) {
	path := or(spec.Path, gatewayv1.HTTPPathMatch{})
	value, tier := or(path.Value, "/"), 0
	switch kind := or(path.Type, gatewayv1.PathMatchPathPrefix); kind {
	case gatewayv1.PathMatchExact:
		m.PathKind, m.Path, tier = snapshot.PathExact, value, 2
		bad = checkPath(field+".path.value", value)
	case gatewayv1.PathMatchRegularExpression:
		// Before prefixes, or a rule for / would hide every expression.
		m.PathKind, tier = snapshot.PathRegex, 1
		m.Regex, bad = wholeRegex(field+".path.value", value)
	case gatewayv1.PathMatchPathPrefix:
		m.Path = cmp.Or(strings.TrimRight(value, "/"), "/")
		bad = checkPath(field+".path.value", value)
	default:
		bad = notOneOf(field+".path.type", kind, "Exact", "PathPrefix", "RegularExpression")
	}
	m.Method = string(or(spec.Method, ""))
	if spec.Method != nil && !slices.Contains(methods, m.Method) {
		bad = cmp.Or(bad, notOneOf(field+".method", m.Method, methods...))
	}
	for i, h := range spec.Headers {
		bad = cmp.Or(bad, addValue(&m.Headers, index(field+".headers", i), string(or(h.Type, "Exact")), strings.ToLower(string(h.Name)), h.Value))
	}
	for i, q := range spec.QueryParams {
		bad = cmp.Or(bad, addValue(&m.Query, index(field+".queryParams", i), string(or(q.Type, "Exact")), string(q.Name), q.Value))
	}
	m.precedence = [...]int{tier, len(cmp.Or(m.Path, value)), min(len(m.Method), 1), len(m.Headers), len(m.Query)}
	return m, bad
}

var grpcName = regexp.MustCompile(`^[\w.]*$`)

func grpcMatch(field string, spec gatewayv1.GRPCRouteMatch) (m match, bad *problem) {
	method := or(spec.Method, gatewayv1.GRPCMethodMatch{})
	service, name := or(method.Service, ""), or(method.Method, "")
	switch kind := or(method.Type, gatewayv1.GRPCMethodMatchExact); {
	case kind == gatewayv1.GRPCMethodMatchRegularExpression:
		_, badService := wholeRegex(field+".method.service", service)
		_, badName := wholeRegex(field+".method.method", name)
		m.PathKind = snapshot.PathRegex
		m.Regex, bad = wholeRegex(field+".method", "/(?:"+unanchored(service)+")/(?:"+unanchored(name)+")")
		bad = cmp.Or(badService, badName, bad)
	case kind != gatewayv1.GRPCMethodMatchExact:
		bad = notOneOf(field+".method.type", kind, "Exact", "RegularExpression")
	case !grpcName.MatchString(service + name):
		bad = invalid(field+".method", "a service or method has only letters, digits, dots and underscores", "write them as in the .proto file, or use type RegularExpression")
	case name == "":
		m.Path = "/" + strings.TrimPrefix(service, ".")
	case service == "":
		m.PathKind = snapshot.PathRegex
		m.Regex, bad = wholeRegex(field+".method.method", "/[^/]+/"+regexp.QuoteMeta(name))
	default:
		m.PathKind, m.Path = snapshot.PathExact, "/"+strings.TrimPrefix(service, ".")+"/"+name
	}
	for i, h := range spec.Headers {
		bad = cmp.Or(bad, addValue(&m.Headers, index(field+".headers", i), string(or(h.Type, "Exact")), strings.ToLower(string(h.Name)), h.Value))
	}
	m.precedence = [...]int{0, len(service), len(name), len(m.Headers), 0}
	return m, bad
}

// unanchored fits an expression for a whole service or method into one for the path.
func unanchored(pattern string) string {
	return cmp.Or(strings.TrimSuffix(strings.TrimPrefix(pattern, "^"), "$"), "[^/]+")
}

// addValue adds a header or query match. Of several for one name, the first counts.
func addValue(list *[]snapshot.ValueMatch, field, kind, name, value string) (bad *problem) {
	if slices.ContainsFunc(*list, func(v snapshot.ValueMatch) bool { return v.Name == name }) {
		return nil
	}
	v := snapshot.ValueMatch{Name: name, Value: value}
	switch kind {
	case "Exact":
	case "RegularExpression":
		v.Regex, bad = wholeRegex(field+".value", value)
	default:
		bad = notOneOf(field+".type", kind, "Exact", "RegularExpression")
	}
	*list = append(*list, v)
	return cmp.Or(bad, checkToken(field+".name", name))
}

func checkToken(field, name string) *problem {
	if httpguts.ValidHeaderFieldName(name) && len(name) <= maxName {
		return nil
	}
	return invalid(field, fmt.Sprintf("%.64q is not a valid name", name), fmt.Sprintf("use 1 to %d letters, digits, hyphens and underscores", maxName))
}

func wholeRegex(field, pattern string) (*regexp.Regexp, *problem) {
	if len(pattern) > maxPattern {
		return nil, invalid(field, fmt.Sprintf("the expression is longer than %d bytes", maxPattern), "shorten it")
	}
	// Alone first, since a stray parenthesis could pair with those around it.
	re, err := regexp.Compile(pattern)
	if err == nil {
		re, err = regexp.Compile("^(?:" + pattern + ")$")
	}
	if err != nil {
		return nil, invalid(field, err.Error(), "write it in RE2 syntax, which has no look-around and no back-references")
	}
	return re, nil
}

var pathPattern = regexp.MustCompile(`^/(?:[-A-Za-z0-9/._~!$&'()*+,;=:@]|%[0-9a-fA-F]{2})*$`)

func checkPath(field, path string) *problem {
	if len(path) <= maxPattern && pathPattern.MatchString(path) && !strings.Contains(path, "//") &&
		!strings.Contains(path+"/", "/./") && !strings.Contains(path+"/", "/../") {
		return nil
	}
	return invalid(field, fmt.Sprintf("%.128q is not a plain path", path), "start with a slash, percent-encode other characters, and leave out queries and empty or dot segments")
}
