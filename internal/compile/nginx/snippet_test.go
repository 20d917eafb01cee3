package nginx

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/snapshot"
)

// What the parser has read, written back with quotes, must read the same.
func FuzzSnippetSyntax(f *testing.F) {
	for _, seed := range []string{`a "b\"" 'c' d\;e ${f}g; # h`, `if ($a = "b") { return 403; }`, "location ~ a {\nif (b) { c; } }", `a "`, `a\`, "}"} {
		f.Add(seed)
	}
	var write func([]directive) string
	write = func(all []directive) (text string) {
		for _, d := range all {
			for _, word := range append([]string{d.name}, d.args...) {
				text += `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(word) + `" `
			}
			if d.hasBlock {
				text += "{" + write(d.block) + "}"
			} else {
				text += ";"
			}
		}
		return text
	}
	f.Fuzz(func(t *testing.T, text string) {
		first, p := parseDirectives(text)
		written := write(first)
		if p != nil || len(written) > maxSnippetBytes {
			return
		}
		if second, p := parseDirectives(written); p != nil || write(second) != written {
			t.Errorf("%q is written as %q, which reads as %q: %v", text, written, write(second), p)
		}
	})
}

// The door trusts the snapshot, so a snippet without problems must have given it nothing unsafe.
func FuzzSnippet(f *testing.F) {
	for _, seed := range []string{
		`set $a $1; if ($http_x ~* "^(?<b>.)") { more_set_headers -s 404 "A: $b" 'B-*'; return 301 /$a; } expires 1d;`,
		`allow ::1; deny ::/0; rewrite ^/(.*) /a?b=$1? last; location ^~ /a { add_header A "b\n c" always; deny all; if ( $uri ) { break; } }`,
		`proxy_set_header Host a; proxy_set_header A ${uri}b; proxy_hide_header B; proxy_cookie_path ~(a) $1; proxy_cookie_flags ~ secure nosamesite; default_type a/b; more_clear_input_headers C;`,
	} {
		f.Add(seed, true)
		f.Add(seed, false)
	}
	f.Fuzz(func(t *testing.T, text string, isServer bool) {
		x := &reader{Annotations: dialect.Annotations{Values: map[string]string{Prefix + "snippet": text}}}
		s := x.snippet("snippet", map[bool]context{true: inServer, false: inRoute}[isServer])
		if s == nil {
			return
		}
		for _, p := range s.problems {
			if p.Cause == "" || p.Fix == "" {
				t.Errorf("%q has the problem %+v", text, p)
			}
		}
		if s.problems != nil {
			return
		}
		scripts := []*snapshot.Script{s.script(&block{})}
		for _, l := range s.locations {
			scripts = append(scripts, l.Rule.Filters.Script)
		}
		for _, script := range scripts {
			checkHeaders(t, &script.Headers)
			checkStatements(t, script.Statements)
		}
	})
}

func checkStatements(t *testing.T, all []snapshot.Statement) {
	for _, s := range all {
		if s.Action == snapshot.Rewrite && s.Pattern == nil || s.Pattern != nil && s.Pattern.Size < 1 || s.Action == snapshot.Return && (s.Status < 200 || s.Status > 599) {
			t.Errorf("the statement %+v", s)
		}
		if s.Headers != nil {
			checkHeaders(t, s.Headers)
		}
		checkStatements(t, s.Then)
	}
}

func checkHeaders(t *testing.T, h *snapshot.ScriptHeaders) {
	for _, e := range slices.Concat(h.Input, h.ToPod, h.FromPod, h.Response) {
		for _, f := range slices.Concat(e.Set, e.Add) {
			if dialect.CheckEditableHeader(f.Name) != nil || dialect.CheckHeaderValue(f.Value+h.ContentType) != nil {
				t.Errorf("the field %+v, and the type %q", f, h.ContentType)
			}
		}
	}
}

func TestAGuardAdmitsWhomTheFirstMatchingRuleDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	address := func(n int) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, 0, byte(n)}) }
	has := func(list []netip.Prefix, a netip.Addr) bool {
		return slices.ContainsFunc(list, func(p netip.Prefix) bool { return p.Contains(a) })
	}
	for range 2000 {
		rules := make([]accessRule, 1+random.IntN(6))
		for i := range rules {
			if rules[i].allows = random.IntN(2) == 0; random.IntN(8) > 0 {
				rules[i].prefix = netip.PrefixFrom(address(random.IntN(32)), 27+random.IntN(6)).Masked()
			}
		}
		lists, _ := listsOf(rules)
		alone, besideAuth := dialect.OrZero(lists.after(nil)), lists.after(&snapshot.Guard{AnyOne: true, Basic: &snapshot.BasicAuth{}})
		for n := range 33 {
			a := address(n)
			first := slices.IndexFunc(rules, func(r accessRule) bool { return !r.prefix.IsValid() || r.prefix.Contains(a) })
			if passes := !has(alone.Deny, a) && (alone.Allow == nil || has(alone.Allow, a)); passes != (first < 0 || rules[first].allows) {
				t.Fatalf("%v: %v passes %+v: %v", rules, a, alone, passes)
			}
			if spared := !has(besideAuth.Deny, a) && has(besideAuth.Allow, a); spared != (first >= 0 && rules[first].allows) {
				t.Fatalf("%v: %v needs no password by %+v: %v", rules, a, besideAuth, spared)
			}
		}
	}
}
