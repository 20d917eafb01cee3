package request

import (
	"net/url"
	"strings"
	"testing"

	"golang.org/x/net/http/httpguts"

	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/model/snapshot"
)

// Whatever a client sends, net/url must find it where the template has it, and nowhere else.
func FuzzAValueStaysText(f *testing.F) {
	for _, seed := range []string{"a", "/a", ".evil.test", "@evil.test", "/\r\nA: b", "a&b=c#d", "?a", `/\evil.test`, "%2e%2e", "\xff\x00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		r := &Request{Head: &message.Request{Header: message.Header{{Name: []byte("X"), Value: []byte(value)}}}, Raw: "/", Authority: "own.test"}
		r.Set("v", snapshot.Template{{Variable: snapshot.VarHeader, Text: "X"}})
		between := func(before, after string) snapshot.Template {
			return snapshot.Template{{Text: before}, {Variable: snapshot.VarLocal, Text: "v"}, {Text: after}}
		}
		field, target, query := r.FieldValue(between("", "")), r.Target(between("/p/", "?a=1")), r.Target(between("/p?v=", "&a=1"))
		afterHost, okAfter := r.URL(between("https://other.test", ""))
		inHost, okIn := r.URL(between("https://x-", ".other.test/"))
		if r.Overspent() {
			return
		}
		if !httpguts.ValidHeaderFieldValue(field) {
			t.Errorf("the field %q", field)
		}
		if u, err := url.ParseRequestURI(target); err != nil || u.Path != "/p/"+value || u.RawQuery != "a=1" {
			t.Errorf("the target %q: %v", target, err)
		}
		if u, err := url.ParseRequestURI(query); err != nil || len(u.Query()) != 2 || u.Query().Get("v") != value {
			t.Errorf("the target %q: %v", query, err)
		}
		if u, err := url.Parse(afterHost); okAfter && (err != nil || u.Host != "other.test" || u.Path != value) {
			t.Errorf("the URL %q: %v", afterHost, err)
		}
		if u, err := url.Parse(inHost); okIn && err == nil && (!strings.HasSuffix(u.Host, ".other.test") || u.Path != "/") {
			t.Errorf("the URL %q", inHost)
		}
	})
}
