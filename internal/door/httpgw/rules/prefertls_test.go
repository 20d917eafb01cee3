package rules

import (
	"crypto/tls"
	"testing"

	"limpet.dev/limpet/internal/model/snapshot"
)

func TestTheDefaultRedirectDoesNotLoopBehindAnUntrustedProxy(t *testing.T) {
	g := newGateway(t, Options{})
	preferred, required := to("/", "web"), to("/required", "web")
	preferred.Filters.PreferTLS, required.Filters.RequireTLS = true, true
	g.serve(required, preferred)
	for _, c := range []struct {
		path, proto string
		want        Step
	}{{"/", "http", Reply}, {"/", "https", Forward}, {"/required", "https", Reply}} {
		equal(t, c.path+" over "+c.proto, g.x.Begin(g.router, g.request(c.path, "X-Forwarded-Proto: "+c.proto)), c.want)
		g.x.End(200, 0, 0, nil)
	}
}

func TestAHostWithoutAPairDoesNotTakeItsWildcards(t *testing.T) {
	foreign := new(tls.Certificate)
	router := New(Options{}).Compile(&snapshot.Site{Certificates: []snapshot.Certificate{{Host: "*.w.test", Pair: foreign}, {Host: "b.w.test"}}})
	if pair, err := router.Certificate(&tls.ClientHelloInfo{ServerName: "b.w.test"}); err != nil || pair == nil || pair == foreign {
		t.Errorf("got %p, %v; want the self-signed certificate", pair, err)
	}
}
