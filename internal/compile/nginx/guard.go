package nginx

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/htpasswd"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/clientaddr"
)

var guardSupport = dialect.Table{
	{Names: []string{"allowlist-source-range", "whitelist-source-range", "denylist-source-range", "satisfy"}, Level: dialect.Supported},
	{Names: []string{"auth-type"}, Level: dialect.Different, Note: "`basic`; `digest` answers 503."},
	{Names: []string{"auth-secret"}, Level: dialect.Different, Note: "From the Ingress's own namespace only. No DES hashes."},
	{Names: []string{"auth-secret-type", "auth-realm"}, Level: dialect.Supported},
}

// maxGuardValue leaves room for some thousands of address ranges.
const maxGuardValue = 64 << 10

// guardValue is [setting] for a guard, which a bad value must not switch off.
func guardValue[T any](x *reader, name string, otherwise T, parse func(string) (T, *dialect.Problem)) T {
	if !x.given(name) {
		return otherwise
	}
	value, p := otherwise, dialect.Bad(fmt.Sprintf("the value has %d bytes", len(x.text(name))), fmt.Sprintf("keep it within %d", maxGuardValue))
	if len(x.text(name)) <= maxGuardValue {
		value, p = parse(x.text(name))
	}
	if p != nil {
		x.closeFor(Prefix+name, p)
		return otherwise
	}
	return value
}

func (x *reader) guard() {
	g := snapshot.Guard{
		Allow:    guardValue(x, "allowlist-source-range", guardValue(x, "whitelist-source-range", nil, parseRanges), parseRanges),
		Deny:     guardValue(x, "denylist-source-range", nil, parseRanges),
		Basic:    x.basicAuth(),
		External: cmp.Or(x.externalAuth(), x.globalAuth()),
		AnyOne:   setting(x, "satisfy", false, dialect.OneOf(map[string]bool{"all": false, "any": true})),
	}
	x.checkRanges(&g)
	g.Inherited = g.Allow == nil && g.Deny == nil && g.Basic == nil && !x.given("auth-url")
	if g.Allow == nil {
		g.Allow = x.config.allow
	}
	if g.Deny == nil {
		g.Deny = x.config.deny
	}
	if x.config.block != nil {
		g.Deny = slices.Concat(g.Deny, x.config.block)
	}
	for _, r := range x.routes {
		own := g
		if isAmong(r, x.config.noAuth) {
			own.Basic, own.External = nil, nil
		}
		if own.Allow != nil || own.Deny != nil || own.Basic != nil || own.External != nil {
			r.Rule.Filters.Guard, r.Guarded = &own, true
		}
	}
}

// checkRanges reports what the settings already show of ranges that no client can pass.
func (x *reader) checkRanges(g *snapshot.Guard) {
	clients, name := x.Clients, "denylist-source-range"
	otherWay := g.AnyOne && (g.Basic != nil || g.External != nil)
	switch {
	case g.Allow == nil && (g.Deny == nil || otherWay):
		return
	case g.Allow != nil && x.given("allowlist-source-range"):
		name = "allowlist-source-range"
	case g.Allow != nil:
		name = "whitelist-source-range"
	case !x.given(name):
		name = "block-cidrs"
	}
	closed := slices.IndexFunc(g.Allow, func(p netip.Prefix) bool { return !clients.MayKnow(p) })
	switch {
	case clients.Hidden() && otherWay:
		x.Fail(dialect.CodeClientHidden, x.at(name), "these ranges admit nobody: "+dialect.HiddenCause, dialect.TrustFix)
	case clients.Hidden():
		x.close(Prefix+name, dialect.HiddenCause, dialect.TrustFix)
	case closed >= 0:
		x.Warn(dialect.CodeClientHidden, x.at(name), fmt.Sprintf("%s admits nobody: by Limpet's settings, its addresses may be those of proxies or nodes", g.Allow[closed]),
			"add the part of it from which only clients connect to --direct-clients (Helm: directClients), and keep only proxies in --trusted-proxies")
	}
}

func parseRanges(text string) (ranges []netip.Prefix, p *dialect.Problem) {
	const fix = "write addresses and ranges with commas between them, such as 10.0.0.0/8, 192.0.2.7"
	for _, item := range dialect.SplitList(text) {
		prefix, err := clientaddr.ParseRange(item)
		if err != nil {
			return nil, dialect.Bad(err.Error(), fix)
		}
		ranges = append(ranges, prefix)
	}
	if ranges == nil {
		return nil, dialect.Bad("the list is empty", fix)
	}
	return ranges, nil
}

func (x *reader) basicAuth() *snapshot.BasicAuth {
	if !x.given("auth-type") && !x.given("auth-secret") {
		x.unused("auth-type", "auth-secret-type", "auth-realm")
		return nil
	}
	for _, pair := range [][2]string{{"auth-type", "auth-secret"}, {"auth-secret", "auth-type"}} {
		if !x.given(pair[1]) {
			x.close(Prefix+pair[0], "it needs "+Prefix+pair[1]+" beside it", "add that, or remove this")
		}
	}
	guardValue(x, "auth-type", true, dialect.OneOf(map[string]bool{"basic": true}))
	isMap := guardValue(x, "auth-secret-type", false, dialect.OneOf(map[string]bool{"auth-file": false, "auth-map": true}))
	realm := setting(x, "auth-realm", "", dialect.Checked(dialect.CheckHeaderValue))
	return &snapshot.BasicAuth{
		Challenge: `Basic realm="` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(realm) + `"`,
		Users:     guardValue(x, "auth-secret", nil, func(text string) (map[string]string, *dialect.Problem) { return x.users(text, isMap) }),
	}
}

// users returns the hashes in a Secret, by user.
func (x *reader) users(text string, isMap bool) (map[string]string, *dialect.Problem) {
	ref, p := x.localRef(string(objects.Secret), text)
	if p != nil {
		return nil, p
	}
	namespace, name := ref.Namespace, ref.Name
	fix := fmt.Sprintf("htpasswd -cB auth USER; kubectl -n %s create secret generic %.253s --from-file=auth", namespace, name)
	secret, ok := x.Secrets.Get(x.Object, namespace, name)
	if !ok {
		return nil, ir.NoSecret(namespace, name, fix)
	}
	source := userSource{secret, isMap}
	if x.userFiles[source] == nil { // many Ingresses may name one Secret
		x.userFiles[source] = source.read()
	}
	file := x.userFiles[source]
	for _, cause := range file.unusable {
		x.Fail(dialect.CodeBadValue, x.at("auth-secret"), cause, "hash the password again with htpasswd -B")
	}
	if len(file.users) == 0 {
		return nil, dialect.Bad(fmt.Sprintf("Secret %s has no user with a usable hash", name), fix)
	}
	return file.users, nil
}

// A userSource is a Secret with an htpasswd file, or else with a key for each user.
type userSource struct {
	secret *corev1.Secret
	isMap  bool
}

type userFile struct {
	users map[string]string
	// unusable never quotes a hash, nor a line that may hold a password.
	unusable []string
}

func (s userSource) read() *userFile {
	file := &userFile{users: map[string]string{}}
	add := func(where, user, hash string) {
		if err := htpasswd.Check(hash); err != nil {
			file.unusable = append(file.unusable, fmt.Sprintf("%s of Secret %s lets nobody in: %v", where, s.secret.Name, err))
			return
		}
		file.users[user] = cmp.Or(file.users[user], hash)
	}
	if s.isMap {
		for _, user := range slices.Sorted(maps.Keys(s.secret.Data)) {
			add("the key "+user, user, strings.TrimSpace(string(s.secret.Data[user])))
		}
		return file
	}
	for i, line := range strings.Split(string(s.secret.Data["auth"]), "\n") {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			user, rest, _ := strings.Cut(line, ":")
			hash, _, _ := strings.Cut(rest, ":")
			add(fmt.Sprintf("line %d", i+1), user, hash)
		}
	}
	return file
}
