package nginx

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/snapshot"
)

const (
	routeSnippet  = "configuration-snippet"
	serverSnippet = "server-snippet"
)

var snippetSupport = dialect.Table{
	{Names: []string{routeSnippet}, Level: dialect.Different, Note: "[Some directives](nginx-snippets.md). With any other, the Ingress's routes answer 503."},
	{Names: []string{serverSnippet}, Level: dialect.Different, Note: "[Some directives](nginx-snippets.md). With any other, every Ingress path that its namespace has on the hosts of its rules answers 503."},
	{Names: []string{routeSnippet + "s", serverSnippet + "s"}, Level: dialect.Different, Note: "No effect, as in ingress-nginx. But if it may restrict access, the Ingress's routes answer 503."},
}

// maxProblems is how many of a snippet's are reported.
const maxProblems = 5

// snippets are those of one compile.
type snippets struct {
	// ofHost has the server snippet that counts: as in ingress-nginx, the oldest Ingress's.
	ofHost            map[ir.HostKey]*snippet
	ofRoutes, servers map[*ir.Ingress]*snippet
}

// readSnippets runs before the other annotations are read, which may use their variables.
func readSnippets(primaries, canaries []*reader) *snippets {
	all := &snippets{map[ir.HostKey]*snippet{}, map[*ir.Ingress]*snippet{}, map[*ir.Ingress]*snippet{}}
	for _, x := range primaries {
		all.readServer(x)
	}
	for _, x := range slices.Concat(primaries, canaries) {
		x.checkPlurals()
		x.locals = map[string]bool{}
		for _, host := range x.hosts {
			if s := all.ofHost[ir.KeyOf(x.Object.Namespace, host)]; s != nil && (x.given(routeSnippet) || x.given("upstream-hash-by")) {
				maps.Copy(x.locals, s.locals)
			}
		}
		if s := x.snippet(routeSnippet, inRoute); s != nil {
			if x.locals = s.locals; x.report(routeSnippet, s) {
				all.ofRoutes[x.ingress] = s
			}
		}
	}
	return all
}

// snippet compiles an annotation, or returns nil if there is none.
func (x *reader) snippet(name string, c context) *snippet {
	if isOff(x.text(name)) {
		return nil
	}
	s := &snippet{
		block: block{context: c}, owner: x, text: x.Values[Prefix+name], locals: map[string]bool{},
		grpc: strings.HasPrefix(strings.ToUpper(x.text("backend-protocol")), "GRPC"), verifies: x.given("proxy-ssl-secret") || x.given("proxy-ssl-verify"),
	}
	maps.Copy(s.locals, x.locals)
	s.compile()
	var p *dialect.Problem
	if s.lists, p = listsOf(s.access); p != nil {
		s.problems = append(s.problems, p)
	}
	s.prepareLocations()
	if (name == routeSnippet || name == serverSnippet) && !x.config.allowSnippets {
		s.problems = []*dialect.Problem{dialect.Bad(x.ConfigMap.String()+" allows no snippets", "remove the snippet, or set allow-snippet-annotations to true there")}
	}
	return s
}

// report closes the routes and returns false if a snippet cannot be enforced.
func (x *reader) report(name string, s *snippet) bool {
	for _, p := range s.problems[:min(len(s.problems), maxProblems)] {
		x.closeFor(Prefix+name, p)
	}
	if s.problems != nil {
		return false
	}
	if n := len(s.ignored); n > 0 {
		list := strings.Join(s.ignored[:min(n, 2*maxProblems)], ", ")
		if n > 2*maxProblems {
			list += fmt.Sprintf(" and %d more", n-2*maxProblems)
		}
		x.Warn(dialect.CodeUnsupported, x.at(name), "Limpet serves without these parts of the snippet: "+list, "remove them; timeouts and the body's size have annotations of their own")
	}
	if s.readsAddress && s.restricts && x.Clients.Hidden() {
		x.Fail(dialect.CodeClientHidden, x.at(name), "its allow and deny rules admit nobody: "+dialect.HiddenCause, dialect.TrustFix)
	}
	return true
}

func (all *snippets) readServer(x *reader) {
	s := x.snippet(serverSnippet, inServer)
	if s == nil {
		return
	}
	if x.closesHost = x.closesHost || s.problems != nil; !x.report(serverSnippet, s) {
		return
	}
	if all.servers[x.ingress] = s; len(s.statements)+len(s.locations) > 0 {
		s.forHost = s.script(&block{})
	}
	for _, host := range x.hosts {
		key := ir.KeyOf(x.Object.Namespace, host)
		older := cmp.Or(all.ofHost[key], s)
		if all.ofHost[key] = older; strings.TrimSpace(older.text) == strings.TrimSpace(s.text) {
			continue
		}
		p := dialect.Bad(fmt.Sprintf("this is not used for %s, which has the server snippet of %s", dialect.DescribeHost(host), older.owner.Object), "join the two in one Ingress")
		if s.decides || s.restricts {
			x.closeFor(Prefix+serverSnippet, p)
		} else {
			x.Warn(dialect.CodeRouteConflict, x.at(serverSnippet), p.Cause, p.Fix)
		}
	}
}

// checkPlurals is for names that many manifests have, though they never had an effect.
func (x *reader) checkPlurals() {
	for _, c := range []context{inServer, inRoute} {
		name := map[context]string{inServer: serverSnippet, inRoute: routeSnippet}[c]
		switch s := x.snippet(name+"s", c); {
		case s == nil:
		case s.problems != nil || s.restricts || s.answers:
			x.close(Prefix+name+"s", "this looks like a misspelt guard", "name it "+name+", or remove it")
		default:
			x.Warn(dialect.CodeUnusedAnnotation, x.at(name+"s"), "this has no effect, and ingress-nginx does not read this name either", "remove it")
		}
	}
}

// of returns the snippets that hold for a route. One that it lacks is empty.
func (all *snippets) of(r *ir.Path) (own, server *snippet) {
	if len(r.Rule.Backends) > 0 { // the others are made for the host, and are no path of their Ingress
		own = all.ofRoutes[r.Ingress]
	}
	return cmp.Or(own, noSnippet), cmp.Or(all.ofHost[r.HostKey()], all.servers[r.Ingress], noSnippet)
}

var noSnippet = new(snippet)

// decide reports whether a snippet may answer a route's request, or change its path.
func (all *snippets) decide(r *ir.Path) bool {
	own, server := all.of(r)
	return own.decides || server.decides
}

// apply edits the routes. It returns those that server snippets need for the paths that no Ingress has.
func (all *snippets) apply(routes []*ir.Path, ingresses []*reader) (added []*ir.Path) {
	if len(all.ofRoutes)+len(all.servers) == 0 {
		return nil
	}
	added = all.catchAlls(routes, ingresses)
	regexHosts := map[ir.HostKey]bool{}
	for _, r := range routes {
		regexHosts[r.HostKey()] = regexHosts[r.HostKey()] || r.Rule.Match.PathKind == snapshot.PathRegex
	}
	type kind struct {
		own, server *snippet
		auth        authKind
	}
	scripts := map[kind]*snapshot.Script{}
	for _, r := range slices.Concat(routes, added) {
		own, server := all.of(r)
		if own == noSnippet && server == noSnippet {
			continue
		}
		f, k := &r.Rule.Filters, kind{own, server, authOf(r, server)}
		if scripts[k] == nil {
			scripts[k] = routeScript(own, server, k.auth)
		}
		script := *scripts[k]
		if !strings.HasPrefix(r.Host, "*") {
			script.ServerName = r.Host
		}
		if first := routeStatements(r, own, server); first != nil {
			// An if that always holds lets all routes share the rest.
			script.Statements = append(first, snapshot.Statement{Action: snapshot.If, Value: snapshot.Template{{Text: "1"}}, Then: script.Statements})
		}
		var duplicate *location
		if script.Locations, duplicate = server.locationsOver(r, regexHosts[r.HostKey()]); duplicate != nil && !server.owner.closesHost {
			server.owner.closesHost = true
			server.owner.close(Prefix+serverSnippet, fmt.Sprintf(`line %d: "location" has the path of a route of %s`, duplicate.line, r.Ingress.Object), "remove one of the two; nginx refuses this too")
		}
		if script.NotFound = len(r.Rule.Backends) == 0; !script.NotFound && regexHosts[r.HostKey()] {
			server.warnOfOutranked(r)
		}
		if script.NotFound || script.Host != nil || len(script.Statements) > 0 || hasEdits(&script.Headers) {
			f.Script = &script
		}
		replace := own.replace
		if replace.CookieFlags == nil {
			replace.CookieFlags = server.replace.CookieFlags
		}
		f.Host, f.Replace = cmp.Or(own.host, f.Host), withReplacements(f.Replace, replace)
		applyAccess(r, own, server)
		r.Guarded = r.Guarded || script.Decides || f.Guard != nil
	}
	return added
}

func hasEdits(h *snapshot.ScriptHeaders) bool {
	return len(h.Input)+len(h.ToPod)+len(h.FromPod)+len(h.Response) > 0
}

// An authKind is what a route's auth means for what it inherits.
type authKind struct {
	// external has an add_header of its own in nginx, and foreign is the auth of another Ingress than the server snippet's.
	external, foreign bool
}

func authOf(r *ir.Path, server *snippet) authKind {
	g := dialect.OrZero(r.Rule.Filters.Guard)
	return authKind{g.External != nil, (g.Basic != nil || g.External != nil) && server != noSnippet && server.owner.ingress != r.Ingress}
}

func routeScript(own, server *snippet, auth authKind) *snapshot.Script {
	outer := server.block
	if auth.external {
		outer.added = nil
	}
	if auth.foreign { // its guard must not see credentials that another Ingress adds
		outer.input = slices.Clone(outer.input)
		for i, e := range outer.input {
			if len(e.Set) > 0 {
				outer.input[i], outer.toPod = &snapshot.HeaderEdit{Remove: []string{e.Set[0].Name}}, append(slices.Clip(outer.toPod), e)
			}
		}
	}
	script := own.script(&outer)
	script.Decides, script.Host = own.decides || server.decides, server.forHost
	return script
}

// applyAccess gives a route the server's allow and deny rules unless it has its own, as nginx does.
func applyAccess(r *ir.Path, own, server *snippet) {
	g, lists := r.Rule.Filters.Guard, own.lists
	// Where one check is enough an allow is a way in, which only the route's own Ingress may open.
	if lists == nil && server != noSnippet && (!hasOtherWay(g) || server.owner.ingress == r.Ingress && g.Deny == nil) {
		lists = server.lists
	}
	if joint := lists.after(g); joint != g {
		r.Rule.Filters.Guard, joint.Inherited = joint, own.lists == nil && (g == nil || g.Inherited)
	}
}

// catchAlls returns a route for each host whose server snippet may want a path that no route has.
// A host that another namespace uses too gets none: that would take the other's requests.
func (all *snippets) catchAlls(routes []*ir.Path, ingresses []*reader) (added []*ir.Path) {
	byHost := map[string][]*ir.Path{}
	for _, r := range routes {
		byHost[r.Host] = append(byHost[r.Host], r)
	}
	for _, x := range ingresses {
		for _, host := range x.hosts {
			s := all.ofHost[ir.KeyOf(x.Object.Namespace, host)]
			if s == nil || s.owner != x || !s.decides && !s.restricts || slices.ContainsFunc(byHost[host], func(r *ir.Path) bool {
				return r.Ingress.Namespace != x.Object.Namespace || r.Fallback || r.Passthrough || !r.IsExact() && (r.Path == "/" || r.Path == "/*")
			}) {
				continue
			}
			r := &ir.Path{
				Ingress: x.ingress, At: x.at(serverSnippet), Path: "/", PathType: networkingv1.PathTypePrefix,
				// Other hosts fall through to a wildcard's routes, and must still reach their own default backends.
				Route: ir.Route{Host: host, Fallback: host == "" || host[0] == '*', Rule: &snapshot.Rule{Owner: x.Object, Match: snapshot.Match{Path: "/"}}},
			}
			r.Rule.Filters.PlainHeaderNames, r.Rule.Filters.RequestID = true, true // as the snippet finds them on other routes
			added, byHost[host] = append(added, r), append(byHost[host], r)
			x.routes = append(slices.Clip(x.routes), r) // it closes with them
		}
	}
	return added
}
