package rules

import (
	"strings"
	"testing"
)

// PHP reads X.Forwarded.User as it does X-Forwarded-User.
func TestNoSpellingOfAForwardingHeaderIsPassedOn(t *testing.T) {
	g := newGateway(t, Options{Trusted: trusted})
	g.serve(to("/", "web"))
	for _, g.peer = range []string{"192.0.2.1:1", "10.0.0.1:1"} {
		sent := g.get("/", "X.Forwarded.User: forged", "X-Real.IP: forged", "x_forwarded~prefix: forged", "X.Other: kept", "X1Scheme: kept").sent
		kept := 0
		for name, values := range sent {
			if kept += strings.Count(values[0], "kept"); values[0] == "forged" {
				t.Errorf("from %s the pod got %s", g.peer, name)
			}
		}
		equal(t, "other headers", kept, 2)
	}
}
