package httpgw_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/test/process"
)

const postChunked = "POST / HTTP/1.1|Host: a|Transfer-Encoding: chunked|"

func buffering(r *rig) { r.rule.Filters.BufferBody, r.opts.BodyDir = true, r.t.TempDir() }

// sizedOnly reads a body as a WSGI application does: by its stated length, or not at all.
func sizedOnly(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(io.LimitReader(r.Body, max(r.ContentLength, 0)))
	_, _ = fmt.Fprintf(w, "%s %x", r.Header.Get("Content-Length"), sha256.Sum256(body))
}

// upload sends size bytes without a length, and returns the answer that sizedOnly owes.
func (r route) upload(size int) (*http.Response, string) {
	r.t.Helper()
	body := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(body)
	req := r.request(http.MethodPost, "/", io.MultiReader(bytes.NewReader(body)))
	req.Header.Set("Expect", "100-continue")
	return r.do(req), fmt.Sprintf("%d %x", size, sha256.Sum256(body))
}

func chunk(size int) string { return fmt.Sprintf("%x|%s|", size, strings.Repeat("x", size)) }

func TestBufferedBodiesReachThePodWithALength(t *testing.T) {
	for _, front := range []string{"http1", "portable", "tls", "h2c", "h2"} {
		t.Run(front, func(t *testing.T) {
			r := start(t, servePod(t, snapshot.HTTP1, sizedOnly), buffering, func(r *rig) { r.wrap = front == "portable" }).route(front)
			for _, size := range []int{0, 1, 64<<10 - 1, 64 << 10, 64<<10 + 1, 3<<20 + 7} {
				resp, answer := r.upload(size)
				want(t, resp, 200, answer)
			}
			process.Eventually(t, "the directory to be empty", func() bool {
				left, err := os.ReadDir(r.opts.BodyDir)
				return err == nil && len(left) == 0
			})
		})
	}
}

func TestABufferedBodyAndAPodThatAnswersAsItReads(t *testing.T) {
	const size = 16 << 20 // more than the sockets hold
	r := start(t, servePod(t, snapshot.HTTP1, func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex()
		_, _ = io.Copy(w, r.Body)
	}), buffering).route("http1")
	resp, answer := r.upload(size)
	echoed, err := io.ReadAll(resp.Body)
	if got := fmt.Sprintf("%d %x", len(echoed), sha256.Sum256(echoed)); err != nil || got != answer {
		t.Errorf("got %s (%v), want %s", got, err, answer)
	}
}

func TestThePodIsPickedWhenTheBodyHasCome(t *testing.T) {
	l := listen(t)
	r := start(t, listen(t).Addr(), buffering)
	client := dial(t, r.http).send(postChunked + "Expect: 100-continue||")
	want(t, client.response(), 100, "")
	r.pools["web"].Update([]affinity.Pod{podAt("web-1", l.Addr())})
	client.send("2|he|3|llo|0|Sum: 1||" + getRoot)
	pod := accept(t, l)
	if got := pod.until("hello"); !strings.HasSuffix(got, "|Content-Length: 5||hello") || strings.Contains(got, "chunked") || strings.Contains(got, "Expect") {
		t.Errorf("the pod got %q", got)
	}
	pod.send(okHello)
	want(t, client.response(), 200, "hello")
	if got := pod.head(); !strings.HasPrefix(got, "GET / ") {
		t.Errorf("after the body the pod got %q", got)
	}
}

func TestABufferingRouteAsksForASizedBodyItself(t *testing.T) {
	client := dial(t, start(t, listen(t).Addr(), buffering).http).send("POST / HTTP/1.1|Host: a|Content-Length: 5|Expect: 100-continue||")
	want(t, client.response(), 100, "")
}

func TestBodiesThatCannotBeBuffered(t *testing.T) {
	for name, c := range map[string]struct {
		edit       func(*rig)
		rest, want string
	}{
		"past the route's limit": {func(r *rig) { r.rule.Filters.MaxBody = 4 }, "|" + chunk(5), "413 body-too-large"},
		"past the disk's limit":  {func(r *rig) { r.opts.BodyLimit = 1 << 10 }, "|" + chunk(65<<10), "413 body-too-large"},
		"no directory":           {func(r *rig) { r.opts.BodyDir = filepath.Join(r.opts.BodyDir, "none") }, "|" + chunk(65<<10), "503 buffer-full"},
		"a silent client":        {func(r *rig) { r.opts.StallTimeout = 50 * time.Millisecond }, "|" + chunk(5), "408 client-timeout"},
		"a late bad chunk":       {func(*rig) {}, "|" + chunk(300<<10) + "z|", "400 bad-request"},
		"a guard, before 100": {func(r *rig) {
			r.rule.Filters.Guard = &snapshot.Guard{Basic: &snapshot.BasicAuth{Challenge: "Basic"}}
		}, "Expect: 100-continue||", "401 unauthorized"},
	} {
		t.Run(name, func(t *testing.T) {
			pod := servePod(t, snapshot.HTTP1, func(http.ResponseWriter, *http.Request) { t.Error("the pod was asked") })
			resp := dial(t, start(t, pod, buffering, c.edit).http).send(postChunked + c.rest).response()
			if got := fmt.Sprint(resp.StatusCode, " ", resp.Header.Get("Limpet-Error")); got != c.want || !resp.Close {
				t.Errorf("got %s, want %s and a closed connection", got, c.want)
			}
		})
	}
}

func TestOneNamespaceCannotFillTheDisk(t *testing.T) {
	arrived, release := make(chan struct{}), make(chan struct{})
	pod := servePod(t, snapshot.HTTP1, func(_ http.ResponseWriter, r *http.Request) {
		if n, _ := io.Copy(io.Discard, r.Body); n == 850<<10 {
			close(arrived)
			select { // the body stays on the disk until the pod has answered
			case <-release:
			case <-r.Context().Done():
			}
		}
	})
	r := start(t, pod, buffering, func(r *rig) {
		other := *r.rule
		other.Owner.Namespace = "other"
		r.snap.Site.Hosts = append(r.snap.Site.Hosts, snapshot.Host{Name: "other", Rules: []*snapshot.Rule{&other}})
		r.opts.BodyLimit = 1 << 20
	})
	post := func(host string, size int) *line {
		return dial(t, r.http).send(strings.Replace(postChunked, "Host: a", "Host: "+host, 1) + "|" + chunk(size) + "0||")
	}
	post("a", 850<<10)
	await(t, "the large body", arrived)
	want(t, post("a", 140<<10).response(), 503, "*")
	process.Eventually(t, "the other namespace to have room", func() bool { return post("other", 140<<10).response().StatusCode == http.StatusOK })
	close(release)
	process.Eventually(t, "the room to come back", func() bool { return post("a", 140<<10).response().StatusCode == http.StatusOK })
}

func TestUnfinishedBodiesStayWithinTheMemoryBudget(t *testing.T) {
	const clients, size = 200, 60 << 10 // each alone would stay in memory
	pod := servePod(t, snapshot.HTTP1, sizedOnly)
	memory, processors := debug.SetMemoryLimit(32<<20), runtime.GOMAXPROCS(2) // so buffers get under 2 MiB
	r := start(t, pod, buffering, func(r *rig) { r.opts.MaxConnections = 2 * clients })
	debug.SetMemoryLimit(memory)
	runtime.GOMAXPROCS(processors)
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	var lines []*line
	for range clients {
		lines = append(lines, dial(t, r.http).send(postChunked+"Expect: 100-continue||"))
		want(t, lines[len(lines)-1].response(), 100, "")
	}
	idle := heap()
	for _, l := range lines {
		l.send(chunk(size))
	}
	answer := fmt.Sprintf("%d %x", size, sha256.Sum256(bytes.Repeat([]byte("x"), size)))
	for i, l := range lines {
		if want(t, l.send("0||").response(), 200, answer); i%20 != 0 {
			continue
		}
		if grown := heap() - idle; grown > clients*size*2/3 {
			t.Fatalf("%d KiB of bodies take %d KiB of memory", clients*size>>10, grown>>10)
		}
	}
}

func TestATrailerLosesOddNames(t *testing.T) {
	l := listen(t)
	r := start(t, l.Addr(), func(r *rig) { r.rule.Filters.PlainHeaderNames = true })
	dial(t, r.http).send(postChunked + "|0|X_Admin: 1|Sum: 1||")
	pod := accept(t, l)
	if pod.head(); pod.head() != "0|Sum: 1||" {
		t.Error("the trailer is not the client's without X_Admin")
	}
}

// onDisk is the size of a body that outgrows memory.
const onDisk = 300 << 10

func TestABufferedBodyOutlastsAFailedDial(t *testing.T) {
	for _, protocol := range []snapshot.BackendProtocol{snapshot.HTTP1, snapshot.H2C} {
		gone := listen(t)
		r := start(t, gone.Addr(), buffering, speaking(protocol))
		r.pools["web"].Update([]affinity.Pod{podAt("web-0", gone.Addr()), podAt("web-1", servePod(t, protocol, sizedOnly))})
		_ = gone.Close()
		for range 4 { // the pods take turns
			resp, answer := r.route("http1").upload(onDisk)
			want(t, resp, 200, answer)
		}
	}
}

func TestABufferedBodyFollowsItsClientsLogin(t *testing.T) {
	pod := func() net.Addr {
		login := loginPod()
		return servePod(t, snapshot.HTTP1, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			if login(w, r); len(body) > 0 {
				_, _ = fmt.Fprintf(w, " %d %x", r.ContentLength, sha256.Sum256(body))
			}
		})
	}
	first := pod()
	r := start(t, first, buffering).route("http1")
	r.pools["web"].Update([]affinity.Pod{podAt("web-0", first), podAt("web-1", pod())})
	r.logIn("NTLM", "ali")
	for range 2 {
		resp, answer := r.upload(onDisk)
		want(t, resp, 200, "ali "+answer)
	}
}

func TestABufferedBodyWaitsForItsGuardAndItsPod(t *testing.T) {
	pod := podAt("web-0", servePod(t, snapshot.HTTP1, sizedOnly))
	r := start(t, listen(t).Addr(), buffering, askingAt(servePod(t, snapshot.HTTP1, hello)), func(r *rig) {
		r.rule.Backends[0].Policy = snapshot.Policy{Sources: []snapshot.Source{{Kind: snapshot.ClientIP}}, OnFailure: affinity.WaitOnFailure, Wait: patience}
		r.pools["web"].Update([]affinity.Pod{pod})
	})
	want(t, r.route("http1").get("/"), 200, "*")
	away := pod
	away.State = affinity.NotReady
	r.pools["web"].Update([]affinity.Pod{away, podAt("web-1", servePod(t, snapshot.HTTP1, hello))})
	client := dial(t, r.http).send(postChunked + "|" + chunk(onDisk) + "0||")
	process.Eventually(t, "the request to wait for its pod", func() bool {
		stacks := make([]byte, 1<<20)
		return bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte("affinity.(*Pool).Pick("))
	})
	r.pools["web"].Update([]affinity.Pod{pod})
	want(t, client.response(), 200, fmt.Sprintf("%d %x", onDisk, sha256.Sum256(bytes.Repeat([]byte("x"), onDisk))))
}
