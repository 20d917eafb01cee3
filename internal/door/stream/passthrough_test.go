package stream

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/clientaddr"
	"limpet.dev/limpet/test/process"
)

// A replayed connection begins with bytes that were read from it before.
type replayed struct {
	net.Conn
	from io.Reader
}

func (c replayed) Read(b []byte) (int, error) { return c.from.Read(b) }

func TestPassthroughRoutesBySNI(t *testing.T) {
	certified := httptest.NewTLSServer(http.NotFoundHandler())
	certified.Close()
	answer := func(conn net.Conn, name string) {
		secure := tls.Server(conn, certified.TLS)
		for lines := bufio.NewScanner(secure); lines.Scan(); {
			fmt.Fprintln(secure, name, lines.Text())
		}
	}
	eachEngine(t, Options{}, func(r *rig) {
		var pods []affinity.Pod
		for _, name := range []string{"db-0", "db-1", "db-2", "db-3"} {
			pods = append(pods, r.pod(name, func(conn *net.TCPConn) { answer(conn, name) }))
		}
		pods[2].State = affinity.NotReady
		pods[3].State, pods[3].Endpoints[0].Ports[0].Number = affinity.Draining, r.refusingPort()
		r.pool.Update(pods)
		anyPod := streamTo(tcp).Target
		onePod := anyPod
		onePod.Pod = &snapshot.PodSelector{From: snapshot.PodFromHost, Suffix: ".db.test"}
		r.Apply(&snapshot.Snapshot{
			Site: snapshot.Site{Hosts: []snapshot.Host{{Name: "admin.db.test"}, {Name: "db.test"}}},
			Passthroughs: []snapshot.Passthrough{
				{Host: "*.db.test", Target: onePod}, {Host: "db.test", Target: anyPod}, {Host: "guarded.db.test", Closed: "it has a guard"},
			},
		})
		https, _ := r.pod("https", func(conn *net.TCPConn) {
			own, _ := conn.File() // the pod's server closes conn
			defer own.Close()
			client, _ := net.FileConn(own)
			if rest, taken := r.Intercept(client, nil, clientaddr.AddrOf(conn.RemoteAddr()), clientaddr.AddrOf(conn.LocalAddr())); !taken {
				defer client.Close()
				answer(replayed{client, io.MultiReader(strings.NewReader(string(rest)), client)}, "gateway")
			}
		}).Endpoints[0].AddrPort("tcp")

		for name, want := range map[string]string{
			"db-0.db.test": "db-0", "DB-1.db.test": "db-1",
			"db.test":       strings.TrimPrefix(r.pool.Place(affinity.AddrKey(loopback)).Name(), "ns/"),
			"admin.db.test": "gateway", "a.db-0.db.test": "gateway", "other.test": "gateway", "": "gateway",
			"db-2.db.test": "remote error: tls: internal error", "db-3.db.test": "remote error: tls: internal error",
			"db-9.db.test": "remote error: tls: unrecognized name", "guarded.db.test": "remote error: tls: access denied",
		} {
			conn, err := r.dial(tcp, loopback, https)
			process.Check(r, err)
			got, err := ask(tls.Client(conn, &tls.Config{ServerName: name, InsecureSkipVerify: true}))
			if err != nil {
				got = err.Error()
			}
			if got != want {
				r.Errorf("%q: got %q, want %q", name, got, want)
			}
		}
		tickets := 0
		for _, m := range r.pool.Members()[:2] {
			tickets += m.Tickets()
		}
		if tickets != 2 {
			r.Errorf("the two connections to named pods count as %d sessions", tickets)
		}
	})
}

func TestWithoutPassthroughsNothingIsRead(t *testing.T) {
	r := newRig(t, Options{}, fastestEngine)
	r.apply()
	if rest, taken := r.Intercept(&scripted{script: strings.NewReader("more")}, []byte("\x16"), remote(1), frontend); taken || string(rest) != "\x16" {
		t.Errorf("got %q, %v", rest, taken)
	}
}
