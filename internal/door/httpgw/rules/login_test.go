package rules

import (
	"net/netip"
	"testing"

	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/clientaddr"
	"limpet.dev/limpet/test/process"
)

// A proxy need not say that it is one.
func TestOnlyADirectClientKeepsItsLogin(t *testing.T) {
	direct, err := clientaddr.ParseDirect(append([]string{"10.1.0.0/16"}, clientaddr.DefaultDirect...))
	process.Check(t, err)
	router := New(Options{Direct: direct}).Compile(new(snapshot.Site))
	for addr, want := range map[string]bool{"192.0.2.1:1": false, "10.1.0.1:1": false, "10.2.0.1:1": true} {
		var x Exchange
		x.Begin(router, &message.Request{Path: []byte("/"), Proto: "HTTP/1.1", Conn: &message.Conn{Peer: netip.MustParseAddrPort(addr)}})
		if _, shared := x.Sender(); shared != want {
			t.Errorf("%s: shared is %v, want %v", addr, shared, want)
		}
	}
}

func FuzzContinuesLogin(f *testing.F) {
	for challenge, want := range map[string]bool{
		"NTLM abc=": true, "Basic realm=x, negotiate abc": true, "NTLM": false, "Negotiate, NTLM": false, "Bearer abc": false, "": false,
	} {
		if f.Add([]byte(challenge)); ContinuesLogin([]byte(challenge)) != want {
			f.Errorf("%q: want %v", challenge, want)
		}
	}
	f.Fuzz(func(t *testing.T, challenge []byte) {
		if !ContinuesLogin(append(challenge, ", NTLM abc"...)) {
			t.Errorf("%q hides the next challenge", challenge)
		}
	})
}
