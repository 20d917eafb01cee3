package httpgw_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"limpet.dev/limpet/test/process"
)

type opener = func(http.HandlerFunc, ...func(*rig)) route

func noise(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(b)
	return b
}

func TestHeadsCrossUnchanged(t *testing.T) {
	everyRoute(t, func(t *testing.T, open opener) {
		r := open(func(w http.ResponseWriter, r *http.Request) {
			w.Header()["Set-Cookie"] = []string{"a=1", "b=2"}
			w.Header()["Content-Type"] = nil
			w.WriteHeader(http.StatusTeapot)
			_, _ = fmt.Fprintf(w, "<html>%s %s %s %q %q", r.Method, r.Host, r.RequestURI, r.Header["X-Twice"], r.Header["User-Agent"])
		})
		for _, target := range []string{"/", "/a%20b/%41?x=%2F&y=|", "/a?"} {
			req := r.request("PURGE", target, nil)
			req.Host, req.Header = "shop.example:81", http.Header{"X-Twice": {"1", "2"}, "User-Agent": nil}
			resp := r.do(req)
			want(t, resp, http.StatusTeapot, "<html>PURGE shop.example:81 "+target+` ["1" "2"] []`)
			if got := fmt.Sprint(resp.Header["Set-Cookie"], resp.Header["Content-Type"]); got != "[a=1 b=2] []" {
				t.Errorf("Set-Cookie and Content-Type are %s", got)
			}
		}
	})
}

func TestBodiesOfEverySize(t *testing.T) {
	data := noise(300_007)
	everyRoute(t, func(t *testing.T, open opener) {
		r := open(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			if r.ContentLength >= 0 {
				w.Header().Set("Content-Length", strconv.Itoa(len(body)))
			}
			_, _ = w.Write(body)
		})
		var clients sync.WaitGroup
		for _, size := range []int{0, 1, 4096, 64 << 10, len(data)} {
			for _, body := range []io.Reader{bytes.NewReader(data[:size]), iotest.HalfReader(bytes.NewReader(data[:size]))} {
				clients.Go(func() {
					resp, err := r.client.Post(r.url, "", body)
					if err != nil {
						t.Error(err)
						return
					}
					defer resp.Body.Close()
					if got, err := io.ReadAll(resp.Body); err != nil || !bytes.Equal(got, data[:size]) {
						t.Errorf("%d bytes in a %T came back as %d others, status %d (%v)", size, body, len(got), resp.StatusCode, err)
					}
				})
			}
		}
		clients.Wait()
	})
}

func TestResponsesWithoutBodies(t *testing.T) {
	everyRoute(t, func(t *testing.T, open opener) {
		r := open(func(w http.ResponseWriter, r *http.Request) {
			status, _ := strconv.Atoi(r.URL.Path[1:])
			w.WriteHeader(status)
			hello(w, r)
		})
		head := r.do(r.request(http.MethodHead, "/200", nil))
		if want(t, head, 200, ""); head.ContentLength != 5 {
			t.Errorf("HEAD has length %d, want 5", head.ContentLength)
		}
		want(t, r.get("/204"), 204, "")
		want(t, r.get("/304"), 304, "")
		want(t, r.get("/200"), 200, "hello")
	})
}

// Each line is sent only when the last has come back, so any buffering is a deadlock.
func TestFullDuplexWithTrailers(t *testing.T) {
	everyRoute(t, func(t *testing.T, open opener) {
		r := open(func(w http.ResponseWriter, r *http.Request) {
			control := http.NewResponseController(w)
			_ = control.EnableFullDuplex()
			w.Header().Set("Trailer", "X-Declared")
			_ = control.Flush()
			for lines := bufio.NewScanner(r.Body); lines.Scan(); _ = control.Flush() {
				_, _ = fmt.Fprintln(w, lines.Text())
			}
			w.Header().Set("X-Declared", r.Trailer.Get("X-Sum"))
			w.Header().Set(http.TrailerPrefix+"X-Late", "late")
		})
		body, upload := io.Pipe()
		req := r.request(http.MethodPost, "/", body)
		req.Trailer = http.Header{"X-Sum": {"42"}}
		resp := r.do(req)
		lines := bufio.NewReader(resp.Body)
		for i := range 3 {
			_, _ = fmt.Fprintln(upload, i)
			if got, err := lines.ReadString('\n'); got != fmt.Sprintln(i) {
				t.Fatalf("line %d came back as %q (%v)", i, got, err)
			}
		}
		process.Check(t, upload.Close())
		want(t, resp, 200, "")
		if got := fmt.Sprint(resp.Trailer); got != "map[X-Declared:[42] X-Late:[late]]" {
			t.Errorf("the trailer is %s", got)
		}
	})
}

func TestContinueAndEarlyHints(t *testing.T) {
	everyRoute(t, func(t *testing.T, open opener) {
		r := open(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Link", "</a.css>")
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Del("Link")
			body, _ := io.ReadAll(r.Body)
			_, _ = w.Write(body)
		})
		hints := make(chan string, 4)
		req := r.request(http.MethodPut, "/", strings.NewReader("body"))
		req.Header.Set("Expect", "100-continue")
		resp := r.do(req.WithContext(httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
			Got1xxResponse: func(status int, h textproto.MIMEHeader) error {
				if status == http.StatusEarlyHints {
					hints <- h.Get("Link")
				}
				return nil
			},
		})))
		want(t, resp, 200, "body")
		if got := await(t, "the hint", hints); got != "</a.css>" || resp.Header["Link"] != nil {
			t.Errorf("the hint has %q, and the response %q", got, resp.Header["Link"])
		}
	})
}

func TestCutResponseIsNotPassedOffAsWhole(t *testing.T) {
	everyRoute(t, func(t *testing.T, open opener) {
		cut := make(chan struct{})
		resp := open(func(w http.ResponseWriter, r *http.Request) {
			hello(w, r)
			w.(http.Flusher).Flush()
			<-cut
			panic(http.ErrAbortHandler)
		}).get("/")
		close(cut)
		if body, err := io.ReadAll(resp.Body); err == nil {
			t.Errorf("got %q and no error", body)
		}
	})
}

func TestMaxBody(t *testing.T) {
	everyRoute(t, func(t *testing.T, open opener) {
		r := open(func(w http.ResponseWriter, r *http.Request) {
			if n, _ := io.Copy(io.Discard, r.Body); n > 10 {
				t.Errorf("the pod got %d bytes", n)
			}
		}, func(r *rig) { r.rule.Filters.MaxBody = 10 })
		for size, status := range map[int]int{10: 200, 11: 413} {
			want(t, r.do(r.request(http.MethodPost, "/", bytes.NewReader(noise(size)))), status, "*")
			want(t, r.do(r.request(http.MethodPost, "/", iotest.OneByteReader(bytes.NewReader(noise(size))))), status, "*")
		}
	})
}

func TestPodHearsThatClientLeft(t *testing.T) {
	for _, front := range []string{"http1", "portable", "tls", "h2"} {
		t.Run(front, func(t *testing.T) {
			t.Parallel()
			ctx, leave := context.WithCancel(t.Context())
			heard := make(chan struct{})
			r := start(t, servePod(t, 0, func(_ http.ResponseWriter, r *http.Request) {
				leave()
				<-r.Context().Done()
				close(heard)
			}), func(r *rig) { r.wrap = front == "portable" }).route(front)
			if _, err := r.client.Do(r.request(http.MethodGet, "/", nil).WithContext(ctx)); err == nil {
				t.Fatal("got a response")
			}
			await(t, "the pod to hear", heard)
		})
	}
}

func TestSilentPodGets504(t *testing.T) {
	everyRoute(t, func(t *testing.T, open opener) {
		r := open(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
			func(r *rig) { r.rule.Timeouts.Read = 20 * time.Millisecond })
		want(t, r.get("/"), http.StatusGatewayTimeout, "*")
	})
}
