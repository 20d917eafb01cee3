package others

// The annotations that Limpet does not act on, and the routes that they close.

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/compile/nginx"
	"limpet.dev/limpet/internal/model/objects"
)

var (
	// guardWords mark a name without a row as one that may restrict access: controllers gain new ones.
	guardWords = regexp.MustCompile(`(?i)auth|snippet|(allow|deny|white|black|block)-?list|source-?range|inbound-cidrs|jwt|oidc|modsecurity|waf|middlewares|proxy-ssl-(v|secret|name)|verify-ca|server-ca`)
	isOff      = regexp.MustCompile(`(?i)^(false|off|none|)$`)
	ofNginx    = nginx.Table.ByName()
)

// A closure is why routes answer 503.
type closure struct {
	cause string
	hosts bool
}

func closeGuarded(m *ir.Model) {
	services, hosts := map[*ir.Service]closure{}, map[ir.HostKey]string{}
	for _, in := range m.Ingresses { // one without a path can still guard its hosts
		own := checkNames(m.Reporter, in.Annotations, strings.Contains(objects.ClassOf(in.Ingress), "haproxy"))
		if own.hosts || strings.TrimSpace(in.Values["nginx.org/mergeable-ingress-type"]) == "master" { // whose guards are its minions' too
			for _, host := range in.Hosts {
				key := ir.KeyOf(in.Namespace, host)
				hosts[key] = cmp.Or(hosts[key], own.cause)
			}
		}
		for _, r := range in.Paths {
			if _, checked := services[r.Service]; !checked && r.Service != nil {
				services[r.Service] = checkNames(m.Reporter, r.Service.Annotations, false)
			}
			closePath(r, cmp.Or(own.cause, services[r.Service].cause))
		}
	}
	if len(hosts) > 0 {
		for _, r := range m.Paths() {
			closePath(r, hosts[r.HostKey()])
		}
	}
}

// closePath closes the backend too, which is all that a canary hands to another rule.
func closePath(r *ir.Path, cause string) {
	if cause == "" || r.Rule.Status != 0 {
		return
	}
	r.Rule.Status, r.Rule.Cause, r.Guarded = http.StatusServiceUnavailable, cause, true
	r.Rule.Backends[0].Status, r.Rule.Backends[0].Cause = r.Rule.Status, cause
}

// checkNames reports each of an object's annotations that will not be acted on. A name
// without a prefix may be anyone's, so it counts only on an object that is for HAProxy.
func checkNames(r *dialect.Reporter, n dialect.Annotations, forHAProxy bool) (closed closure) {
	forHAProxy = forHAProxy || n.Has("cookie-persistence") || n.Has("load-balance")
	for _, key := range slices.Sorted(maps.Keys(n.Values)) {
		c, name := controllerOf(key)
		if c == nil || name == key && !forHAProxy {
			continue
		}
		row, value := c.rowFor(key, name, n.Object.Kind), strings.TrimSpace(n.Values[key])
		_, nginxHasIt := ofNginx[name]
		nginxHasIt = nginxHasIt && n.Object.Kind == string(objects.Ingress)
		switch {
		case row == nil && name == key, nginxHasIt && alsoForNginx(n, name, value):
		case row == nil && nginxHasIt:
			r.Fail(dialect.CodeUnsupported, n.Field(key), "Limpet does not read this under the prefix "+strings.TrimSuffix(key, name), "use "+nginx.Prefix+name)
		case row == nil:
			c.reportUnread(r, n, key, name)
		case row.Affinity && !slices.Contains(row.On, n.Object.Kind):
			r.Fail(dialect.CodeMisplacedAnnotation, n.Field(key), "this annotation has no effect on the kind "+n.Object.Kind, "move it to the "+row.On[0])
		case isOff.MatchString(value), row.only != nil && !row.only.MatchString(value):
		case row.Level == dialect.Unsupported && strings.EqualFold(value, "http"): // a protocol, and the one that Limpet speaks anyway
		case row.Level != dialect.Closes:
			r.Unsupported(n.Field(key), row.Support)
		default:
			const cause = "this belongs to another controller, and may restrict access"
			what, fix := "routes", "enforce it in front of Limpet, then remove it"
			if row.ClosesHost {
				what = "hosts"
			}
			if nginxHasIt {
				fix = "use " + nginx.Prefix + name
			}
			r.Fail(dialect.CodeGuardClosed, n.Field(key), fmt.Sprintf("the %s's %s answer 503: %s", n.Object.Kind, what, cause), fix)
			closed = closure{cmp.Or(closed.cause, fmt.Sprintf("%s has %.320s: %s", n.Object, key, cause)), closed.hosts || row.ClosesHost}
		}
	}
	return closed
}

// alsoForNginx reports whether ingress-nginx's annotation of that name asks for the same thing, since
// charts often ask several controllers at once. Two snippets are alike only if their text is.
func alsoForNginx(n dialect.Annotations, name, value string) bool {
	theirs, has := n.Values[nginx.Prefix+name]
	theirs = strings.TrimSpace(theirs)
	return has && (theirs == value || !guardWords.MatchString(name) || !isOff.MatchString(theirs) && !strings.Contains(name, "snippet"))
}

// controllerOf returns nil for an annotation that is not for any that serves Ingresses.
func controllerOf(key string) (c *Controller, name string) {
	slash := strings.IndexByte(key, '/') + 1
	for _, c := range Controllers {
		if c != NLB && slices.Contains(c.Prefixes, key[:slash]) {
			return c, key[slash:]
		}
	}
	return nil, ""
}

// rowFor returns nil for a name that has no row and does not look like a guard.
func (c *Controller) rowFor(key, name, kind string) *Row {
	all := lookup(key)
	if i := slices.IndexFunc(all, func(k known) bool { return k.row.Affinity || slices.Contains(k.row.On, kind) }); i >= 0 {
		return all[i].row
	}
	if kind != string(objects.Ingress) && all != nil || key == name {
		return nil
	}
	if misspelt := c.misspelt(name); guardWords.MatchString(name) || misspelt.row != nil && misspelt.row.Level == dialect.Closes {
		return new(guard(onBoth))
	}
	return nil
}

// misspelt returns the annotation of which a name without a row is a typo, if there is one.
func (c *Controller) misspelt(name string) known {
	for i, row := range c.Rows {
		if nearest := dialect.Typo(name, row.Names); nearest != "" && nearest != name {
			return known{c, &c.Rows[i], nearest}
		}
	}
	return known{}
}

func (c *Controller) reportUnread(r *dialect.Reporter, n dialect.Annotations, key, name string) {
	if k := c.misspelt(name); k.row != nil && k.row.Affinity {
		r.FailWith(dialect.CodeUnknownAnnotation, n.Field(key), dialect.Misspelt(c.Name+" has no such annotation", strings.TrimSuffix(key, name)+k.name))
	} else if !strings.HasPrefix(key, oldPrefix) { // where GKE writes its status
		r.Warn(dialect.CodeUnsupported, n.Field(key), "this is for "+c.Name+", and Limpet serves without it", "remove it, or keep it on a balancer in front of Limpet")
	}
}
