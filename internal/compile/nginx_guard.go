package compile

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/internal/model/htpasswd"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/clientaddr"
)

// maxGuardValue leaves room for some thousands of address ranges.
const maxGuardValue = 64 << 10

// guardValue is nginxValue for a guard, which a bad value must not switch off.
func guardValue[T any](x *nginxIngress, name string, otherwise T, parse func(string) (T, *problem)) T {
	if !x.given(name) {
		return otherwise
	}
	value, p := otherwise, badValue(fmt.Sprintf("the value has %d bytes", len(x.text(name))), fmt.Sprintf("keep it within %d", maxGuardValue))
	if len(x.text(name)) <= maxGuardValue {
		value, p = parse(x.text(name))
	}
	if p != nil {
		x.closeFor(nginxPrefix+name, p)
		return otherwise
	}
	return value
}

func (x *nginxIngress) guard() {
	g := snapshot.Guard{
		Allow:    guardValue(x, "allowlist-source-range", guardValue(x, "whitelist-source-range", nil, parseRanges), parseRanges),
		Deny:     guardValue(x, "denylist-source-range", nil, parseRanges),
		Basic:    x.basicAuth(),
		External: x.externalAuth(),
		AnyOne:   nginxValue(x, "satisfy", false, oneOf(map[string]bool{"all": false, "any": true})),
	}
	x.checkRanges(&g)
	for _, r := range x.routes {
		own := g
		if strings.HasPrefix(r.path, acmePath) {
			own.Basic, own.External = nil, nil
		}
		if own.Allow != nil || own.Deny != nil || own.Basic != nil || own.External != nil {
			r.rule.Filters.Guard, r.guarded = &own, true
		}
	}
}

// checkRanges reports what the settings already show of ranges that no client can pass.
func (x *nginxIngress) checkRanges(g *snapshot.Guard) {
	clients, name := x.opts.Clients.HTTP, "denylist-source-range"
	otherWay := g.AnyOne && (g.Basic != nil || g.External != nil)
	switch {
	case g.Allow == nil && (g.Deny == nil || otherWay):
		return
	case g.Allow != nil && x.given("allowlist-source-range"):
		name = "allowlist-source-range"
	case g.Allow != nil:
		name = "whitelist-source-range"
	}
	closed := slices.IndexFunc(g.Allow, func(p netip.Prefix) bool { return !clients.MayKnow(p) })
	switch {
	case clients.Hidden() && otherWay:
		x.fail(CodeClientHidden, x.at(name), "these ranges admit nobody: "+hiddenCause, trustFix)
	case clients.Hidden():
		x.close(nginxPrefix+name, hiddenCause, trustFix)
	case closed >= 0:
		x.warn(CodeClientHidden, x.at(name), fmt.Sprintf("%s admits nobody: by Limpet's settings, its addresses may be those of proxies or nodes", g.Allow[closed]),
			"add the part of it from which only clients connect to --direct-clients (Helm: directClients), and keep only proxies in --trusted-proxies")
	}
}

func parseRanges(text string) (ranges []netip.Prefix, p *problem) {
	const fix = "write addresses and ranges with commas between them, such as 10.0.0.0/8, 192.0.2.7"
	for _, item := range splitList(text) {
		prefix, err := clientaddr.ParseRange(item)
		if err != nil {
			return nil, badValue(err.Error(), fix)
		}
		ranges = append(ranges, prefix)
	}
	if ranges == nil {
		return nil, badValue("the list is empty", fix)
	}
	return ranges, nil
}

func (x *nginxIngress) basicAuth() *snapshot.BasicAuth {
	if !x.given("auth-type") && !x.given("auth-secret") {
		x.unused("auth-type", "auth-secret-type", "auth-realm")
		return nil
	}
	for _, pair := range [][2]string{{"auth-type", "auth-secret"}, {"auth-secret", "auth-type"}} {
		if !x.given(pair[1]) {
			x.close(nginxPrefix+pair[0], "it needs "+nginxPrefix+pair[1]+" beside it", "add that, or remove this")
		}
	}
	guardValue(x, "auth-type", true, oneOf(map[string]bool{"basic": true}))
	isMap := guardValue(x, "auth-secret-type", false, oneOf(map[string]bool{"auth-file": false, "auth-map": true}))
	realm := nginxValue(x, "auth-realm", "", checked(checkHeaderValue))
	return &snapshot.BasicAuth{
		Challenge: `Basic realm="` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(realm) + `"`,
		Users:     guardValue(x, "auth-secret", nil, func(text string) (map[string]string, *problem) { return x.users(text, isMap) }),
	}
}

// users returns the hashes in a Secret, by user.
func (x *nginxIngress) users(ref string, isMap bool) (map[string]string, *problem) {
	namespace := x.object.Namespace
	name := strings.TrimPrefix(ref, namespace+"/")
	if strings.Contains(name, "/") {
		return nil, badValue(fmt.Sprintf("%.120q is in another namespace", ref), "copy the Secret to "+namespace+", and name that")
	}
	fix := fmt.Sprintf("htpasswd -cB auth USER; kubectl -n %s create secret generic %.253s --from-file=auth", namespace, name)
	secret, ok := x.secret(namespace, name)
	if !ok {
		return nil, missing(objects.Secret.Ref(namespace, name), fmt.Sprintf("there is no Secret %.253q in namespace %s", name, namespace), fix)
	}
	source := userSource{secret, isMap}
	if x.userFiles[source] == nil { // many Ingresses may name one Secret
		x.userFiles[source] = source.read()
	}
	file := x.userFiles[source]
	for _, cause := range file.unusable {
		x.fail(CodeBadValue, x.at("auth-secret"), cause, "hash the password again with htpasswd -B")
	}
	if len(file.users) == 0 {
		return nil, badValue(fmt.Sprintf("Secret %s has no user with a usable hash", name), fix)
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
