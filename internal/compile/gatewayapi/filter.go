package gatewayapi

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/snapshot"
)

// readFilters compiles the filters of a rule, or of one of its backends. A filter
// is never skipped: one that cannot run closes the rule.
func (u *rule) readFilters(list string, specs []gatewayv1.HTTPRouteFilter, ofBackend bool) (f snapshot.Filters) {
	if bad := tooMany(list, len(specs), maxFilters); bad != nil {
		u.reject(bad)
		return f
	}
	seen := map[gatewayv1.HTTPRouteFilterType]bool{}
	for i, spec := range specs {
		field := index(list, i)
		onRule := !ofBackend && !u.route.grpc()
		switch kind := spec.Type; {
		case kind == gatewayv1.HTTPRouteFilterRequestHeaderModifier:
			f.RequestHeaders = u.readHeaderEdit(field+".requestHeaderModifier", spec.RequestHeaderModifier)
		case kind == gatewayv1.HTTPRouteFilterResponseHeaderModifier:
			f.ResponseHeaders = u.readHeaderEdit(field+".responseHeaderModifier", spec.ResponseHeaderModifier)
		case kind == gatewayv1.HTTPRouteFilterRequestRedirect && onRule:
			f.Redirect = u.readRedirect(field+".requestRedirect", spec.RequestRedirect)
		case kind == gatewayv1.HTTPRouteFilterURLRewrite && onRule:
			rewrite := settings(u, field+".urlRewrite", spec.URLRewrite)
			f.Host = u.readHost(field+".urlRewrite.hostname", rewrite.Hostname)
			f.Rewrite = u.readPathEdit(field+".urlRewrite.path", rewrite.Path)
		case kind == gatewayv1.HTTPRouteFilterCORS && onRule:
			f.CORS = u.readCORS(field+".cors", spec.CORS)
		case kind == gatewayv1.HTTPRouteFilterRequestMirror && !ofBackend:
			f.Mirrors = append(f.Mirrors, u.readMirror(field+".requestMirror", spec.RequestMirror)...)
			continue
		default:
			u.refuseFilter(field, kind)
			continue
		}
		if seen[spec.Type] {
			u.incompatible(field, fmt.Sprintf("there are two %s filters", spec.Type), "merge them")
		}
		seen[spec.Type] = true
	}
	if seen[gatewayv1.HTTPRouteFilterRequestRedirect] && seen[gatewayv1.HTTPRouteFilterURLRewrite] {
		u.incompatible(list, "a request cannot be both redirected and rewritten", "remove one of the two filters")
	}
	if !ofBackend {
		f.Host = cmp.Or(f.Host, takeHost(&f.RequestHeaders))
	}
	if slices.ContainsFunc(slices.Concat(f.RequestHeaders.Set, f.RequestHeaders.Add), isHostField) {
		u.reject(invalid(list, "Host can only be set, and only for the whole rule", "use a URLRewrite filter with a hostname"))
	} else if !httpguts.ValidHostHeader(f.Host) {
		u.reject(invalid(list, fmt.Sprintf("%.64q is not a valid Host", f.Host), "write a host name, with a port if need be"))
	}
	return f
}

func isHostField(h snapshot.HeaderField) bool { return strings.EqualFold(h.Name, "Host") }

// takeHost moves a Host out of an edit, since doors keep it apart from other headers.
func takeHost(edit *snapshot.HeaderEdit) (host string) {
	if i := slices.IndexFunc(edit.Set, isHostField); i >= 0 {
		host = edit.Set[i].Value
		edit.Set = slices.Delete(edit.Set, i, i+1)
	}
	return host
}

func (u *rule) incompatible(field, cause, fix string) {
	u.close(u.route.errorStatus(), gatewayv1.RouteReasonIncompatibleFilters, invalid(field, cause, fix))
}

func (u *rule) refuseFilter(field string, kind gatewayv1.HTTPRouteFilterType) {
	p := &problem{dialect.CodeGuardClosed, field, fmt.Sprintf("Limpet cannot run a filter of type %.64q here", kind), "remove the filter, or do its work in front of Limpet or in the pod"}
	u.close(http.StatusServiceUnavailable, gatewayv1.RouteReasonUnsupportedValue, p)
	if kind == gatewayv1.HTTPRouteFilterExtensionRef {
		u.route.unresolved.add(fail(u.route.subject, gatewayv1.RouteReasonInvalidKind, p))
	}
}

// settings returns the field that a filter's type calls for.
func settings[T any](u *rule, field string, spec *T) (value T) {
	if spec == nil {
		u.reject(invalid(field, "the filter's settings are missing", "add this field"))
		return value
	}
	return *spec
}

func (u *rule) readHeaderEdit(field string, filter *gatewayv1.HTTPHeaderFilter) (edit snapshot.HeaderEdit) {
	spec := settings(u, field, filter)
	edit.Set, edit.Add = u.readHeaders(field+".set", spec.Set), u.readHeaders(field+".add", spec.Add)
	for i, name := range spec.Remove {
		u.reject(checkHeaderName(index(field+".remove", i), name))
	}
	edit.Remove = spec.Remove
	return edit
}

// readHeaders keeps the first of several entries for one name.
func (u *rule) readHeaders(list string, specs []gatewayv1.HTTPHeader) (fields []snapshot.HeaderField) {
	for i, h := range specs {
		field, name := index(list, i), string(h.Name)
		u.reject(checkHeaderName(field+".name", name))
		if !httpguts.ValidHeaderFieldValue(h.Value) || len(h.Value) > maxPattern {
			u.reject(invalid(field+".value", "the value has a control character or is too long", fmt.Sprintf("write one line of at most %d bytes", maxPattern)))
		}
		if !slices.ContainsFunc(fields, func(f snapshot.HeaderField) bool { return strings.EqualFold(f.Name, name) }) {
			fields = append(fields, snapshot.HeaderField{Name: name, Value: strings.Trim(h.Value, " \t")})
		}
	}
	return fields
}

func checkHeaderName(field, name string) *problem {
	if dialect.Frames(name) {
		return invalid(field, fmt.Sprintf("%s belongs to the connection", name), "leave it to Limpet, which passes WebSocket upgrades by itself")
	}
	return checkToken(field, name)
}

func (u *rule) readRedirect(field string, filter *gatewayv1.HTTPRequestRedirectFilter) *snapshot.Redirect {
	spec := settings(u, field, filter)
	r := &snapshot.Redirect{
		Status: or(spec.StatusCode, http.StatusFound),
		Scheme: or(spec.Scheme, ""),
		Host:   u.readHost(field+".hostname", spec.Hostname),
		Port:   uint16(or(spec.Port, 0)),
		Path:   u.readPathEdit(field+".path", spec.Path),
	}
	if !slices.Contains([]int{301, 302, 303, 307, 308}, r.Status) {
		u.reject(invalid(field+".statusCode", fmt.Sprintf("%d is not a redirect", r.Status), "use 301, 302, 303, 307 or 308"))
	}
	if spec.Scheme != nil && r.Scheme != "http" && r.Scheme != "https" {
		u.reject(notOneOf(field+".scheme", r.Scheme, "http", "https"))
	}
	if spec.Port != nil {
		u.reject(checkPort(field+".port", *spec.Port))
	}
	return r
}

func (u *rule) readHost(field string, host *gatewayv1.PreciseHostname) string {
	if host == nil {
		return ""
	}
	u.reject(checkHost(field, string(*host), false))
	return string(*host)
}

func (u *rule) readPathEdit(field string, spec *gatewayv1.HTTPPathModifier) *snapshot.PathEdit {
	if spec == nil {
		return nil
	}
	var edit snapshot.PathEdit
	switch spec.Type {
	case gatewayv1.FullPathHTTPPathModifier:
		field += ".replaceFullPath"
		edit.With = cmp.Or(settings(u, field, spec.ReplaceFullPath), "/")
	case gatewayv1.PrefixMatchHTTPPathModifier:
		field += ".replacePrefixMatch"
		edit.PrefixOnly, edit.With = true, cmp.Or(settings(u, field, spec.ReplacePrefixMatch), "/")
		if slices.ContainsFunc(u.matches, func(m match) bool { return m.PathKind != snapshot.PathPrefix }) {
			u.reject(invalid(field, "only a PathPrefix match has a prefix to replace", "use such a match, or ReplaceFullPath"))
		}
	default:
		u.reject(notOneOf(field+".type", spec.Type, "ReplaceFullPath", "ReplacePrefixMatch"))
		return nil
	}
	u.reject(checkPath(field, edit.With))
	return &edit
}
