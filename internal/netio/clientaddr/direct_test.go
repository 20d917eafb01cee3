package clientaddr

import (
	"bytes"
	"log/slog"
	"net/netip"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
)

func clientsOf(t *testing.T, trusted, direct string) Clients {
	t.Helper()
	d, err := ParseDirect(strings.Fields(direct))
	if err != nil {
		t.Fatal(err)
	}
	return Clients{mustParse(strings.Fields(trusted)...), d}
}

func TestJudge(t *testing.T) {
	for _, c := range []struct {
		trusted, direct, source string
		want                    Doubt
	}{
		{"", "public loopback", "192.0.2.1", NoDoubt},
		{"", "public loopback", "::1", NoDoubt},
		{"", "public loopback", "10.0.0.1", NotDirect},
		{"", "public loopback", "100.64.0.1", NotDirect},
		{"", "public loopback", "fd00::1", NotDirect},
		{"", "public", "127.0.0.6", NotDirect},
		{"", "none", "2001:db8::1", NotDirect},
		{"", "all", "10.0.0.1", NoDoubt},
		{"", "all", "10.0.0.1 forwards", UntrustedProxy},
		{"", "public", "192.0.2.1 forwards", UntrustedProxy},
		{"", "10.0.0.0/8", "10.0.0.1", NoDoubt},
		{"", "10.0.0.0/8", "10.0.0.1 forwards", Overruled},
		{"10.1.0.0/16", "all", "10.1.0.1", Unnamed},
		{"10.1.0.0/16", "10.0.0.0/8", "10.1.0.1 named", Unnamed},
		{"10.0.0.0/8", "10.1.0.0/16", "10.1.0.1 named", NoDoubt},
		{"10.0.0.0/8", "none", "192.168.0.1 named", NoDoubt},
		{"10.0.0.0/8", "none", "192.168.0.1 named forwards", UntrustedProxy},
		{"10.0.0.0/8", "none", "192.0.2.1 named forwards", Overruled},
	} {
		s := Source{netip.MustParseAddr(strings.Fields(c.source)[0]), strings.Contains(c.source, "named"), strings.Contains(c.source, "forwards")}
		if got := clientsOf(t, c.trusted, c.direct).Judge(s); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
	if _, err := ParseDirect([]string{"pubic"}); err == nil || !strings.Contains(err.Error(), "public") {
		t.Errorf("a misspelt word gives %v", err)
	}
}

func TestEachDoubtIsCountedAndFewAreLogged(t *testing.T) {
	var log bytes.Buffer
	r := NewReporter("dns", slog.New(slog.NewTextHandler(&log, nil)), prometheus.NewRegistry())
	addr := netip.MustParseAddr("10.0.0.1")
	for range 1000 {
		for _, d := range []Doubt{NoDoubt, NotDirect, Unnamed} {
			r.Report(d, addr, "ns/web")
		}
	}
	if n := testutil.ToFloat64(r.counts[NotDirect]); n != 1000 {
		t.Errorf("counted %v", n)
	}
	r.started = r.started.Add(-logEvery)
	r.Report(NotDirect, addr, "ns/web")
	if text := log.String(); strings.Count(text, "\n") != 3 || strings.Count(text, "--dns-direct-clients") != 3 || strings.Count(text, "address=10.0.0.1 route=ns/web") != 3 {
		t.Errorf("want a line for each doubt, and one more after a minute:\n%s", text)
	}
}
