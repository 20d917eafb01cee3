package httpgw_test

import (
	"crypto/tls"
	"net/http"
	"testing"

	"limpet.dev/limpet/internal/model/snapshot"
)

func TestARequestForAnotherListenerIsMisdirected(t *testing.T) {
	r := startPods(t, snapshot.HTTP1, digest, func(r *rig) {
		r.rule.Match.Only, r.snap.Site.ServerNames = snapshot.HTTPS, []string{"a.test", "*.test"}
		r.snap.Site.Hosts = []snapshot.Host{{Name: "*.test", AnyDepth: true, Rules: []*snapshot.Rule{r.rule}}, {Name: "ingress.test", Rules: []*snapshot.Rule{ruleFor("web")}}}
	})
	for _, c := range []struct {
		name, host string
		status     int
	}{
		{"a.test", "A.test:443", http.StatusOK}, {"b.test", "c.d.test", http.StatusOK}, {"", "a.test", http.StatusOK}, {"a.test", "ingress.test", http.StatusOK},
		{"a.test", "b.test", http.StatusMisdirectedRequest}, {"b.test", "a.test", http.StatusMisdirectedRequest}, {"a.test", "other.example", http.StatusNotFound},
	} {
		client := newLine(t, tls.Client(dial(t, r.https).Conn, &tls.Config{ServerName: c.name, InsecureSkipVerify: true}))
		want(t, client.send("GET / HTTP/1.1|Host: "+c.host+"||").response(), c.status, "*")
	}
}
