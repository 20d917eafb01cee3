package httpgw_test

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/test/certs"
	"limpet.dev/limpet/test/process"
)

func limitedPod(t *testing.T, streams int, h http.HandlerFunc) net.Addr {
	s := httptest.NewUnstartedServer(h)
	s.Config.Protocols, s.Config.HTTP2 = new(http.Protocols), &http.HTTP2Config{MaxConcurrentStreams: streams}
	s.Config.Protocols.SetUnencryptedHTTP2(true)
	s.Start()
	t.Cleanup(s.Close)
	return s.Listener.Addr()
}

func TestAnHTTP2PodsConnectionsAreSharedUpToItsLimit(t *testing.T) {
	r := start(t, limitedPod(t, 2, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Conn", r.RemoteAddr)
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}), speaking(snapshot.H2C)).route("h2c")
	streams := map[string]int{}
	for range 6 {
		streams[r.get("/").Header.Get("Conn")]++
	}
	if len(streams) != 3 {
		t.Errorf("six requests are spread as %v, want two to a connection", streams)
	}
}

func TestAClientThatReadsNothingHoldsUpNoOtherOnAnHTTP2PodsConnection(t *testing.T) {
	large := bytes.Repeat([]byte("x"), 4<<20)
	r := start(t, limitedPod(t, 100, func(w http.ResponseWriter, r *http.Request) {
		for r.URL.Path == "/endless" && r.Context().Err() == nil {
			_, _ = w.Write(large)
		}
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	}), speaking(snapshot.H2C)).route("h2c")
	r.get("/endless")
	var uploads sync.WaitGroup
	for range 4 {
		uploads.Go(func() {
			resp, err := r.client.Do(r.request(http.MethodPost, "/", bytes.NewReader(large)))
			if err != nil {
				t.Error(err)
				return
			}
			defer resp.Body.Close()
			if got, err := io.ReadAll(resp.Body); err != nil || !bytes.Equal(got, large) {
				t.Errorf("%d bytes came back (%v)", len(got), err)
			}
		})
	}
	uploads.Wait()
}

func TestAPodThatNamesNoProtocolInItsHandshakeGetsHTTP1(t *testing.T) {
	l := listen(t)
	r := start(t, l.Addr(), speaking(snapshot.H2TLS))
	client := dial(t, r.http).send(getRoot)
	secure := tls.Server(accept(t, l).Conn, &tls.Config{Certificates: []tls.Certificate{certs.NewCA(t).Issue("a").Certificate}})
	process.Check(t, secure.Handshake())
	pod := newLine(t, secure)
	if head := pod.head(); !strings.HasPrefix(head, "GET / HTTP/1.1|") {
		t.Fatalf("the pod got %q", head)
	}
	pod.send(okHello)
	want(t, client.response(), 200, "hello")
}
