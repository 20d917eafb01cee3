package upstream

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/test/process"
)

func TestOnlyUnusedConnectionsAreSwept(t *testing.T) {
	for _, protocol := range []snapshot.BackendProtocol{snapshot.HTTP1, snapshot.H2C} {
		s := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Conn", r.RemoteAddr)
			if r.URL.Path == "/stream" {
				w.(http.Flusher).Flush()
				<-r.Context().Done()
			}
		}))
		s.Config.Protocols = new(http.Protocols)
		s.Config.Protocols.SetHTTP1(true)
		s.Config.Protocols.SetUnencryptedHTTP2(true)
		s.Start()
		var p Pool[string]
		get := func(path string) *http.Response {
			req, err := http.NewRequest(http.MethodGet, s.URL+path, nil)
			process.Check(t, err)
			resp, err := p.RoundTrip(path, req, protocol, func(context.Context) (net.Conn, error) { return net.Dial("tcp", req.URL.Host) })
			process.Check(t, err)
			return resp
		}
		connOf := func(path string) string {
			resp := get(path)
			_, _ = io.Copy(io.Discard, resp.Body)
			process.Check(t, resp.Body.Close())
			process.Eventually(t, "the request to end", func() bool { return p.conns[path][0].InFlight() == 0 })
			return resp.Header.Get("Conn")
		}
		stream, busy := get("/stream"), connOf("/busy")
		connOf("/quiet")
		quiet := p.conns["/quiet"][0]
		for range 3 {
			if p.closeUnused(); connOf("/busy") != busy {
				t.Error("a connection that is used was replaced")
			}
		}
		process.Eventually(t, "the unused connection to close", func() bool { return quiet.Err() != nil })
		if len(p.conns) != 2 || p.conns["/stream"][0].Err() != nil {
			t.Errorf("the pool has %v, want the stream's and the busy one", p.conns)
		}
		process.Check(t, stream.Body.Close())
		process.Eventually(t, "the timer to stop with the last connection", func() bool {
			p.CloseIdle(func(string) bool { return true })
			return p.sweep == nil
		})
		s.Close()
	}
}
