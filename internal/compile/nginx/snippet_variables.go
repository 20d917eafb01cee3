package nginx

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/snapshot"
)

var (
	// snippetVariables are those that snippets have beside the others, or read otherwise.
	snippetVariables = map[string]snapshot.Part{
		"http_x_forwarded_for":      {Variable: snapshot.VarHeader, Text: "X-Forwarded-For"},
		"http_x_real_ip":            {Variable: snapshot.VarHeader, Text: "X-Real-Ip"},
		"content_type":              {Variable: snapshot.VarHeader, Text: "Content-Type"},
		"req_id":                    {Variable: snapshot.VarHeader, Text: "X-Request-Id"},
		"request_id":                {Variable: snapshot.VarHeader, Text: "X-Request-Id"},
		"server_name":               {Variable: snapshot.VarServerName},
		"server_port":               {Variable: snapshot.VarPort},
		"pass_port":                 {Variable: snapshot.VarPort},
		"https":                     {Variable: snapshot.VarTLS},
		"proxy_add_x_forwarded_for": {Variable: snapshot.VarHops},
	}
	// routeVariables are set by the controller at the top of each location.
	routeVariables = []string{"namespace", "ingress_name", "service_name", "service_port", "location_path"}
	// controllerVariables steer nginx or the controller's Lua.
	controllerVariables = strings.Fields(`limit_rate proxy_host proxy_upstream_name proxy_alternative_upstream_name pass_server_port
		force_ssl_redirect ssl_redirect force_no_ssl_redirect preserve_trailing_slash use_port_in_redirects
		auth_cookie auth_path auth_response_headers auth_keepalive_share_vars`)
	// reportingVariables describe nginx's own work. A header that has one is left out.
	reportingVariables = strings.Fields(`upstream_addr upstream_status upstream_cache_status upstream_connect_time upstream_header_time
		upstream_response_time request_time msec time_iso8601 hostname server_addr proxy_upstream_name`)
)

// builtIn returns one of nginx's own variables.
func builtIn(name string) (snapshot.Part, bool) {
	if part, ok := snippetVariables[strings.ToLower(name)]; ok {
		return part, true
	}
	part, ok := variableOf(name, forKey)
	if strings.EqualFold(name, "escaped_request_uri") {
		part.Variable = snapshot.VarEscapedURI
	}
	// The door has taken the fields that frame a request out of its header.
	return part, ok && (part.Variable != snapshot.VarHeader || part.Text == "Upgrade" || !dialect.Frames(part.Text))
}

func checkSettable(name string) *dialect.Problem {
	if _, is := builtIn(name); is || strings.HasPrefix(name, "http_") || slices.Contains(controllerVariables, name) || slices.Contains(routeVariables, name) {
		return dialect.Bad(fmt.Sprintf("$%.60s is nginx's or the controller's, and Limpet cannot change it", name), "use a name of your own")
	}
	return nil
}

// template reads an argument, which may have any characters. An empty one gives an empty list, and not nil.
func (s *snippet) template(text string) (snapshot.Template, *dialect.Problem) {
	t, p := splitTemplate(text, func(name string) (snapshot.Part, *dialect.Problem) {
		lower := strings.ToLower(name)
		if part, ok := builtIn(name); ok {
			return part, nil
		}
		if s.locals[lower] || slices.Contains(routeVariables, lower) {
			s.uses[lower] = true
			return snapshot.Part{Variable: snapshot.VarLocal, Text: lower}, nil
		}
		return snapshot.Part{}, noVariable(name, forKey)
	})
	return append(snapshot.Template{}, t...), p
}

// reports returns the first of an argument's variables that only describes nginx's work, if any does.
func (s *snippet) reports(text string) string {
	for _, form := range variableForm.FindAllString(text, -1) {
		if name := strings.ToLower(strings.Trim(form, "${}")); !s.locals[name] && slices.Contains(reportingVariables, name) {
			return "$" + name
		}
	}
	return ""
}

// routeStatements set those of routeVariables that one of the snippets reads.
func routeStatements(r *ir.Path, own, server *snippet) (all []snapshot.Statement) {
	values := map[string]string{"namespace": r.Ingress.Namespace, "ingress_name": r.Ingress.Name, "location_path": r.Path}
	if r.ServicePort != nil {
		values["service_name"], values["service_port"] = r.Service.Name, strconv.Itoa(int(r.ServicePort.Port))
	}
	for _, name := range routeVariables {
		if own.uses[name] || server.uses[name] {
			all = append(all, snapshot.Statement{Action: snapshot.SetVariable, Name: name, Value: snapshot.Template{{Text: values[name]}}})
		}
	}
	return all
}
