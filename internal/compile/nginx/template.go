package nginx

import (
	"fmt"
	"maps"
	"net/textproto"
	"regexp"
	"slices"
	"strings"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/snapshot"
)

// A templateUse says which variables a template may have.
type templateUse uint8

const (
	forURL     templateUse = iota
	forRewrite             // groups too
	forKey                 // whatever the client sends
)

var (
	variableForm = regexp.MustCompile(`\$(?:\{(\w+)\}|(\d)|(\w*))`)
	variables    = map[string]snapshot.Variable{
		"scheme": snapshot.VarScheme, "pass_access_scheme": snapshot.VarScheme,
		"host": snapshot.VarHost, "http_host": snapshot.VarAuthority, "best_http_host": snapshot.VarAuthority,
		"uri": snapshot.VarPath, "document_uri": snapshot.VarPath,
		"request_uri": snapshot.VarURI, "escaped_request_uri": snapshot.VarEscapedURI,
		"args": snapshot.VarQuery, "query_string": snapshot.VarQuery, "is_args": snapshot.VarQueryMark,
		"request_method": snapshot.VarMethod,
		"remote_addr":    snapshot.VarClient, "binary_remote_addr": snapshot.VarClient,
		"http_x_forwarded_for": snapshot.VarClient, "http_x_real_ip": snapshot.VarClient, "proxy_protocol_addr": snapshot.VarClient,
	}
	// forwardingHeaders stand in for the client's address where no trusted proxy gives that.
	forwardingHeaders = map[string]string{"http_x_forwarded_for": "X-Forwarded-For", "http_x_real_ip": "X-Real-IP"}
)

func checkPrintable(text string, use templateUse) *dialect.Problem {
	if text == "" || strings.ContainsFunc(text, func(c rune) bool { return c <= ' ' && (c != ' ' || use != forKey) || c > '~' }) {
		return dialect.Bad(fmt.Sprintf("%.80q is empty, or has a space or a character outside printable ASCII", text), "write it with percent-escapes")
	}
	return nil
}

// parseTemplate reads text with nginx's variables in it.
func parseTemplate(text string, use templateUse) (snapshot.Template, *dialect.Problem) {
	if p := checkPrintable(text, use); p != nil {
		return nil, p
	}
	return splitTemplate(text, func(name string) (snapshot.Part, *dialect.Problem) { return parseVariable(name, use) })
}

func splitTemplate(text string, variable func(name string) (snapshot.Part, *dialect.Problem)) (t snapshot.Template, p *dialect.Problem) {
	done := 0
	literal := func(end int) {
		if end > done {
			t = append(t, snapshot.Part{Text: text[done:end]})
		}
	}
	for _, m := range variableForm.FindAllStringIndex(text, -1) {
		part, p := variable(strings.Trim(text[m[0]:m[1]], "${}"))
		if p != nil {
			return nil, p
		}
		literal(m[0])
		t, done = append(t, part), m[1]
	}
	literal(len(text))
	return t, nil
}

func parseVariable(name string, use templateUse) (snapshot.Part, *dialect.Problem) {
	if part, ok := variableOf(name, use); ok {
		return part, nil
	}
	return snapshot.Part{}, noVariable(name, use)
}

func variableOf(name string, use templateUse) (snapshot.Part, bool) {
	part := snapshot.Part{Variable: variables[strings.ToLower(name)], Text: forwardingHeaders[strings.ToLower(name)]}
	switch kind, rest, _ := strings.Cut(name, "_"); {
	case part.Variable != snapshot.NoVariable:
	case len(name) == 1 && "1" <= name && name <= "9" && use != forURL:
		part = snapshot.Part{Variable: snapshot.VarGroup, Text: name}
	case kind == "http" && rest != "":
		part = snapshot.Part{Variable: snapshot.VarHeader, Text: textproto.CanonicalMIMEHeaderKey(strings.ReplaceAll(rest, "_", "-"))}
	case kind == "cookie" && rest != "":
		part = snapshot.Part{Variable: snapshot.VarCookie, Text: rest}
	case kind == "arg" && rest != "":
		part = snapshot.Part{Variable: snapshot.VarParameter, Text: rest}
	}
	if use == forKey && part.Variable == snapshot.VarEscapedURI {
		part.Variable = snapshot.VarURI
	}
	return part, part.Variable != snapshot.NoVariable && (use == forKey || part.Variable < snapshot.VarClient)
}

func noVariable(name string, use templateUse) *dialect.Problem {
	usable := slices.DeleteFunc(slices.Sorted(maps.Keys(variables)), func(v string) bool {
		return use != forKey && variables[v] >= snapshot.VarClient
	})
	fix := "use one such as $host, $uri or $request_uri"
	if nearest := dialect.Typo(name, usable); nearest != "" {
		fix = "the nearest is $" + nearest
	} else if use == forKey {
		fix = "set it in the configuration-snippet, or use one such as $remote_addr, $http_NAME, $cookie_NAME or $arg_NAME"
	}
	return dialect.Bad(fmt.Sprintf("Limpet has no variable $%.60s here", name), fix)
}

// parseKey reads the template of a key, which may have the variables that snippets set, and groups.
func (x *reader) parseKey(text string) (snapshot.Template, *dialect.Problem) {
	if p := checkPrintable(text, forKey); p != nil {
		return nil, p
	}
	return splitTemplate(text, func(name string) (snapshot.Part, *dialect.Problem) {
		if local := strings.ToLower(name); x.locals[local] {
			return snapshot.Part{Variable: snapshot.VarLocal, Text: local}, nil
		}
		part, p := parseVariable(name, forKey)
		if part.Variable == snapshot.VarGroup && !slices.ContainsFunc([]string{"use-regex", "rewrite-target", routeSnippet}, x.given) {
			p = dialect.Bad("$"+name+" is a group, but the path is no regular expression", "add "+Prefix+`use-regex: "true"`)
		}
		return part, p
	})
}

var absoluteURL = regexp.MustCompile(`^(https?|\$scheme|\$\{scheme\}|\$pass_access_scheme)://[^/?#]`)

// parseLocation reads the target of a redirect: a URL, or a path on the request's host.
func parseLocation(text string, use templateUse) (snapshot.Template, *dialect.Problem) {
	if strings.HasPrefix(text, "/") {
		text = "$scheme://$http_host" + text
	}
	if !absoluteURL.MatchString(text) {
		return nil, dialect.Bad(fmt.Sprintf("%.80q is not an http or https URL", text), "write one such as https://example.com/path")
	}
	return parseTemplate(text, use)
}
