package httpgw_test

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/test/process"
)

func bearer(claims string) string {
	return "Authorization: Bearer e30." + base64.RawURLEncoding.EncodeToString([]byte(claims)) + ".c2ln"
}

func TestEachSourceGivesItsKey(t *testing.T) {
	for _, c := range []struct{ affinity, path, field, body, key string }{
		{affinity: "path:/{key...}", path: "/team/doc%207", key: "team/doc 7"},
		{affinity: "path:/docs/*/{key...}", path: "/docs/v1/a/b/", key: "a/b/"},
		{affinity: "path:/docs/{key...}", path: "/docs/"},
		{affinity: "host", key: "127.0.0.1"},
		{affinity: "header:X-Tenant+query:room", path: "/?room=7", field: "X-Tenant: acme", key: "acme+7"},
		{affinity: "header:X-Tenant+query:room", path: "/?room=%257", field: "X-Tenant: a+b", key: "a%2Bb+%257"},
		{affinity: "header:X-Tenant+query:room", path: "/?room=7"},
		{affinity: "client-ip+host+json:a+jwt:b", field: bearer(`{"b":2}`), body: `{"a":1}`, key: "127.0.0.1+127.0.0.1+1+2"},
		{affinity: "jwt:org.id", field: bearer(`{"pad":"` + strings.Repeat("?", 3000) + `","org":{"id":"acme"}}`), key: "acme"},
		{affinity: "jwt:tenant", field: bearer(`{"sub":"x"}`)},
		{affinity: "jwt:tenant,query:t", path: "/?t=q", field: "Authorization: Bearer opaque", key: "q"},
		{affinity: "json:a,json:b", body: `{"b":"second","a":"first"}`, key: "first"},
		{affinity: "json:a,json:b", body: `{"b":"second","a":null}`, key: "second"},
		{affinity: "json:a,query:t", path: "/?t=q", body: `{"a":"body"}`, key: "body"},
		{affinity: "json:a,query:t", path: "/?t=q", body: `{"a":"cut`, key: "q"},
		{affinity: "query:t,json:a", path: "/?t=q", field: "Content-Encoding: unread", body: `{"a":"body"}`, key: "q"},
		{affinity: "json:a", field: "Content-Type: Application/Vnd.Api+JSON; charset=utf-8", body: `{"a":"é"}`, key: "é"},
		{affinity: "json:a", field: "Content-Type: image/png", body: `{"a":"b"}`},
		{affinity: "json:a", body: `a=b`},
		{affinity: "json:a"},
	} {
		t.Run(c.affinity, func(t *testing.T) {
			r := startPods(t, snapshot.HTTP1, digest, withAffinity(c.affinity), func(r *rig) { r.rule.Backends[0].Policy.RejectMissing = true }).route("http1")
			var fields []string
			if c.field != "" {
				fields = append(fields, c.field)
			}
			for range 4 {
				resp := r.send(http.MethodPost, c.path, strings.NewReader(c.body), fields...)
				if c.key == "" {
					wantRefusal(t, resp, http.StatusBadRequest, "missing-key")
					continue
				}
				want(t, resp, http.StatusOK, digestOf([]byte(c.body)))
				r.wantPin(c.key, resp.Header.Get("Pod"))
			}
		})
	}
}

func digest(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	_, _ = io.WriteString(w, digestOf(body)+r.Trailer.Get("Sum"))
}

func digestOf(body []byte) string { return fmt.Sprintf("%d %x", len(body), sha256.Sum256(body)) }

func padded(before, after int) []byte {
	return fmt.Appendf(nil, `{"messages":"%s","id":"k%d-%d","more":"%s"}`, strings.Repeat("x", before), before, after, strings.Repeat("y", after))
}

func TestABodyWithItsKeyReachesThePodUnchanged(t *testing.T) {
	eachProtocol(t, func(t *testing.T, open func(http.HandlerFunc, ...func(*rig)) route) {
		r := open(digest, withAffinity("json:id"))
		for _, size := range [][2]int{{0, 0}, {0, 700_000}, {65_500, 100}, {300_000, 0}, {300_000, 300_000}} {
			body := padded(size[0], size[1])
			sized := r.send(http.MethodPost, "/", bytes.NewReader(body), "Expect: 100-continue")
			want(t, sized, http.StatusOK, digestOf(body))
			r.wantPin(fmt.Sprintf("k%d-%d", size[0], size[1]), sized.Header.Get("Pod"))

			req := r.request(http.MethodPost, "/", io.MultiReader(bytes.NewReader(body)))
			req.Trailer = http.Header{"Sum": {"!"}}
			req.Header.Set("Te", "trailers")
			chunked := r.do(req)
			got, _ := io.ReadAll(chunked.Body)
			if strings.TrimSuffix(string(got), "!") != digestOf(body) || chunked.Header.Get("Pod") != sized.Header.Get("Pod") {
				t.Fatalf("%v in chunks: %s answered %s", size, chunked.Header.Get("Pod"), got)
			}
		}
	})
}

func TestThePodGetsARequestOnceItsKeyHasCome(t *testing.T) {
	l := listen(t)
	r := start(t, l.Addr(), withAffinity("json:id"))
	client := dial(t, r.http).send(postChunked + "|")
	for _, c := range `{"id":"a\u0062"` {
		client.send(fmt.Sprintf("1|%c|", c))
	}
	pod := accept(t, l)
	pod.head()
	pod.until(`"a\u0062"|`)
	r.wantPin("ab", "web-0")
	client.send("1|}|0|Sum: 1||")
	if got := pod.head(); got != "1|}|0|Sum: 1||" {
		t.Fatalf("the rest is %q", got)
	}
}

type compressor interface {
	io.WriteCloser
	Flush() error
}

var compressors = map[string]func(io.Writer) compressor{
	"gzip":    func(w io.Writer) compressor { return gzip.NewWriter(w) },
	"deflate": func(w io.Writer) compressor { return zlib.NewWriter(w) },
	"br":      func(w io.Writer) compressor { return brotli.NewWriterLevel(w, 1) },
	"zstd":    func(w io.Writer) compressor { c, _ := zstd.NewWriter(w); return c },
}

func compressed(coding string, body []byte) []byte {
	var out bytes.Buffer
	c := compressors[coding](&out)
	_, _ = c.Write(body)
	_ = c.Close()
	return out.Bytes()
}

func TestACompressedRequestHasItsKey(t *testing.T) {
	var noise []byte // which fills a file even when compressed
	for i := range 6000 {
		noise = fmt.Appendf(noise, "%x", sha256.Sum256(fmt.Append(nil, i)))
	}
	r := startPods(t, snapshot.HTTP1, digest, withAffinity("json:id")).route("http1")
	for coding := range compressors {
		for _, pad := range [][]byte{nil, noise} {
			key := fmt.Sprint(coding, len(pad))
			body := compressed(coding, fmt.Appendf(nil, `{"pad":"%s","id":%q}`, pad, key))
			resp := r.send(http.MethodPost, "/", bytes.NewReader(body), "Content-Encoding: "+coding)
			want(t, resp, http.StatusOK, digestOf(body))
			r.wantPin(key, resp.Header.Get("Pod"))
		}
	}
}

func TestABodyWhoseKeyCannotBeReadReachesNoPod(t *testing.T) {
	far := padded(64<<20, 0)
	for name, c := range map[string]struct {
		body   []byte
		field  string
		status int
		code   string
	}{
		"too far":         {far, "Content-Type: application/json", 413, "key-too-far"},
		"far when opened": {compressed("zstd", far), "Content-Encoding: zstd", 413, "key-too-far"},
		"too long":        {[]byte(`{"id":"` + strings.Repeat("k", 8193) + `"}`), "Content-Type: application/json", 400, "key-too-long"},
		"corrupt":         {compressed("gzip", padded(9000, 0))[:30], "Content-Encoding: gzip", 400, "bad-encoding"},
		"unknown":         {padded(0, 0), "Content-Encoding: gzip, gzip", 415, "unknown-encoding"},
	} {
		t.Run(name, func(t *testing.T) {
			r := startPods(t, snapshot.HTTP1, func(http.ResponseWriter, *http.Request) { t.Error("a pod got the request") }, withAffinity("json:id"))
			client := dial(t, r.http).send(fmt.Sprintf("POST / HTTP/1.1|Host: a|%s|Content-Length: %d||", c.field, len(c.body)))
			_, err := client.Write(c.body)
			process.Check(t, err)
			wantRefusal(t, client.response(), c.status, c.code)
		})
	}
}

func TestAKeyCannotTrickleForEver(t *testing.T) {
	r := start(t, listen(t).Addr(), withAffinity("json:id"), func(r *rig) { r.opts.StallTimeout = 300 * time.Millisecond })
	client := dial(t, r.http).send(`POST / HTTP/1.1|Host: a|Content-Length: 1000000||{"pad":"`)
	go func() {
		for err := error(nil); err == nil; time.Sleep(10 * time.Millisecond) {
			_, err = io.WriteString(client, "x")
		}
	}()
	wantRefusal(t, client.response(), http.StatusRequestTimeout, "client-timeout")
}

func TestAKeyBeyondTheDisksRoomIsRefused(t *testing.T) {
	r := start(t, listen(t).Addr(), withAffinity("json:id"), func(r *rig) { r.opts.BodyLimit = 128 << 10 }).route("h2c")
	wantRefusal(t, r.send(http.MethodPost, "/", bytes.NewReader(padded(400_000, 0))), http.StatusRequestEntityTooLarge, "body-too-large")
}

func TestAFirstMessagesKeyIsNotTheNextRequests(t *testing.T) {
	r := start(t, listen(t).Addr(), withAffinity("hocuspocus"), func(r *rig) { r.rule.Backends[0].Policy.RejectMissing = true }, namedEchoes)
	for range 8 { // so that each worker has had one
		client := dial(t, r.http).send(askWebSocket)
		client.head()
		client.send(clientFrame(0x82, documentMessage("doc"))).until("default/")
	}
	for range 8 {
		wantRefusal(t, dial(t, r.http).send(getRoot).response(), http.StatusBadRequest, "missing-key")
	}
}

func TestAPerPodRoutesConnectionsAreLoad(t *testing.T) {
	r := startPods(t, snapshot.HTTP1, engineIOPods(), func(r *rig) {
		r.rule.Backends[0].Pod = &snapshot.PodSelector{From: snapshot.PodFixed, Prefix: "web-2"}
	})
	client := dial(t, r.http).send(askWebSocket)
	client.head()
	if m := r.pools["web"].ByLabel("web-2"); m.Sessions() != 1 || m.LastUsed().IsZero() {
		t.Fatalf("the pod has %d sessions, and was last used at %v", m.Sessions(), m.LastUsed())
	}
	process.Check(t, client.Close())
	r.awaitSessions(0)
}
