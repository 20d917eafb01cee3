package stream

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/snapshot"
)

func shareOf(pool string, protocol affinity.Protocol, weight int32) snapshot.Share {
	return snapshot.Share{Target: snapshot.Target{Pool: pool, Port: protocol.String(), Policy: sticky}, Weight: weight}
}

func TestWeightsDivideNewSessionsAndMoveNone(t *testing.T) {
	eachEngine(t, Options{}, func(r *rig) {
		pods := r.echoes(2)
		r.pool.Update(pods[:1])
		r.pools.Pool("ns/next").Update(pods[1:])
		weigh := func(app, next int32) {
			var streams []snapshot.Stream
			for _, protocol := range []affinity.Protocol{affinity.TCP, affinity.UDP} {
				streams = append(streams, snapshot.Stream{Protocol: protocol, Shares: []snapshot.Share{shareOf("ns/app", protocol, app), shareOf("ns/next", protocol, next)}})
			}
			r.apply(streams...)
		}
		const clients = 60
		weigh(1, 1)
		homes, counts := map[int]string{}, map[string]int{}
		for i := range clients {
			homes[i] = r.ask(r.connect(affinity.TCP, i))
			counts[homes[i]]++
		}
		if min(counts["app-0"], counts["app-1"]) < clients/4 {
			r.Errorf("equal weights gave %v", counts)
		}
		weigh(0, 1)
		for i := range 2 * clients {
			want, old := homes[i]
			if !old {
				want = "app-1"
			}
			for _, protocol := range []affinity.Protocol{affinity.UDP, affinity.TCP} {
				if got := r.ask(r.connect(protocol, i)); got != want {
					r.Fatalf("client %d reached %s over %s, want %s", i, got, protocol, want)
				}
			}
		}
		r.wantOpen(affinity.TCP, float64(2*counts["app-0"]))

		r.apply(snapshot.Stream{Shares: []snapshot.Share{shareOf("ns/app", affinity.TCP, 0), {Weight: 1}}})
		r.wantRefused(3*clients, "hello\n")
	})
}

// A trickle sends what is written in small packets.
type trickle struct{ net.Conn }

func (c trickle) Write(b []byte) (n int, err error) {
	for n < len(b) && err == nil {
		var sent int
		sent, err = c.Conn.Write(b[n:min(n+3, len(b))])
		n += sent
	}
	return n, err
}

func TestAPortRoutesBySNI(t *testing.T) {
	certified := httptest.NewTLSServer(http.NotFoundHandler())
	certified.Close()
	eachEngine(t, Options{}, func(r *rig) {
		var hosts []snapshot.Passthrough
		for pool, host := range map[string]string{"exact": "a.db.test", "near": "*.db.test", "far": "*.test"} {
			r.pools.Pool(pool).Update([]affinity.Pod{r.pod(pool, func(conn *net.TCPConn) {
				secure := tls.Server(conn, certified.TLS)
				for lines := bufio.NewScanner(secure); lines.Scan(); {
					fmt.Fprintln(secure, pool, lines.Text())
				}
			})})
			hosts = append(hosts, snapshot.Passthrough{Host: host, AnyDepth: host[0] == '*', Shares: []snapshot.Share{shareOf(pool, affinity.TCP, 1)}})
		}
		r.apply(snapshot.Stream{Hosts: append(hosts, snapshot.Passthrough{Host: "broken.test", Shares: []snapshot.Share{{Weight: 1}}})})
		for name, want := range map[string]string{"A.db.test": "exact", "x.y.db.test": "near", "db.test": "far", "broken.test": "", "other.example": "", "": ""} {
			conn := r.connect(affinity.TCP, 0)
			if got, err := ask(tls.Client(trickle{conn}, &tls.Config{ServerName: name, InsecureSkipVerify: true})); got != want {
				r.Errorf("%q: got %q and %v, want %q", name, got, err, want)
			}
		}
		r.wantRefused(0, "GET / HTTP/1.1\r\n\r\n")
	})
}
