package httpgw_test

import (
	"bytes"
	"io"
	"net/http"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/test/process"
)

func TestSlowClientsTimeOut(t *testing.T) {
	t.Parallel()
	const short = 500 * time.Millisecond
	l := listen(t)
	r := start(t, l.Addr(), func(r *rig) { r.opts.HeaderTimeout, r.opts.IdleTimeout, r.opts.StallTimeout = 2*short, short, short })
	silent, noHello := dial(t, r.http), dial(t, r.https)
	idle, _ := warm(t, r, l)
	noBody := dial(t, r.http).send("POST / HTTP/1.1|Host: a|Content-Length: 2||a")
	trickle := dial(t, r.http).send("GET / HTTP/1.1|X: ")
	go func() {
		for err := error(nil); err == nil; _, err = trickle.Write([]byte("x")) {
			time.Sleep(10 * time.Millisecond)
		}
	}()
	want(t, trickle.response(), 408, "*")
	want(t, noBody.response(), 408, "*")
	for _, client := range []*line{silent, noHello, idle, noBody} {
		client.wantClosed()
	}
}

func TestSlowReaderHoldsBackThePodAndIsCut(t *testing.T) {
	for _, front := range []string{"http1", "tls", "h2"} {
		t.Run(front, func(t *testing.T) {
			t.Parallel()
			const endless = 1 << 30
			sent := make(chan int, 1)
			r := start(t, servePod(t, snapshot.HTTP1, func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Length", strconv.Itoa(endless))
				total, piece := 0, make([]byte, 1<<20)
				for err := error(nil); err == nil; total += len(piece) {
					_, err = w.Write(piece)
				}
				sent <- total
			}), func(r *rig) { r.opts.StallTimeout = 500 * time.Millisecond })
			r.route(front).get("/")
			if total := await(t, "the pod to be cut off", sent); total > endless/8 {
				t.Errorf("the pod could send %d bytes to a client that read none", total)
			}
		})
	}
}

// The kernel's pipes are fewer than these clients, and are held while they do not read.
func TestManyLargeResponsesAtOnce(t *testing.T) {
	data := noise(8 << 20)
	r := start(t, servePod(t, snapshot.HTTP1, func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	}))
	var responses []*http.Response
	for range 40 {
		responses = append(responses, dial(t, r.http).send(getRoot).response())
	}
	got := make([]byte, len(data))
	for i, resp := range responses {
		if i%8 != 0 {
			continue // these are dropped with bytes in their pipes
		}
		if _, err := io.ReadFull(resp.Body, got); err != nil || !bytes.Equal(got, data) {
			t.Fatalf("response %d differs (%v)", i, err)
		}
	}
}

func TestFloodLosesItsSlotsAndTunnelsKeepTheirs(t *testing.T) {
	t.Parallel()
	const limit = 4
	l := listen(t)
	r := start(t, l.Addr(), func(r *rig) { r.opts.MaxConnections, r.opts.HeaderTimeout = limit, time.Hour })
	client, pod := openTunnel(t, r, l)
	for range 5 * limit {
		dial(t, r.http).send("GET / HT")
	}
	process.Eventually(t, "a slot", func() bool {
		resp, err := http.ReadResponse(dial(t, r.http).send("OPTIONS * HTTP/1.1|Host: a||").in, nil)
		return err == nil && resp.StatusCode == http.StatusOK
	})
	client.send("alive")
	pod.until("alive")
}

func TestFullDoorSaysSoAndRecovers(t *testing.T) {
	l := listen(t)
	r := start(t, l.Addr(), func(r *rig) { r.opts.MaxConnections = 1 })
	client, pod := openTunnel(t, r, l)
	const ping = "OPTIONS * HTTP/1.1|Host: a||"
	want(t, dial(t, r.http).send(ping).response(), 503, "limpet: too many connections\n")
	_, _ = client.Close(), pod.Close()
	process.Eventually(t, "a slot", func() bool { return dial(t, r.http).send(ping).response().StatusCode == http.StatusOK })
}

func TestHungPodLeavesRoomForOtherPools(t *testing.T) {
	t.Parallel()
	limit := 16 * runtime.GOMAXPROCS(0)
	r := start(t, listen(t).Addr(), func(r *rig) {
		r.opts.MaxConnections = limit
		addWellPool(r)
	})
	shed := make(chan int, limit)
	for range limit {
		client := dial(t, r.http).send(getRoot)
		go func() {
			if resp, err := http.ReadResponse(client.in, nil); err == nil {
				_ = client.Close()
				shed <- resp.StatusCode
			}
		}()
	}
	for range limit / 2 {
		if status := await(t, "a refusal", shed); status != 503 {
			t.Fatalf("got %d", status)
		}
	}
	process.Eventually(t, "the other pool", func() bool {
		return dial(t, r.http).send("GET / HTTP/1.1|Host: well||").response().StatusCode == http.StatusOK
	})
}

// A crowd is what makes a loop batch its system calls and nap.
func TestCrowdGetsItsOwnAnswers(t *testing.T) {
	pod := servePod(t, snapshot.HTTP1, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	})
	data := noise(20_000)
	for _, front := range []string{"http1", "tls"} {
		r := start(t, pod).route(front)
		r.client.Transport.(*http.Transport).MaxIdleConnsPerHost = 100
		var clients sync.WaitGroup
		for client := range 80 {
			clients.Go(func() {
				for _, size := range []int{1, 3900 + 3*client, 100, 4096, 19_000, 10} {
					body := data[client : client+size]
					resp, err := r.client.Post(r.url, "", bytes.NewReader(body))
					if err != nil {
						t.Error(err)
						return
					}
					got, err := io.ReadAll(resp.Body)
					if _ = resp.Body.Close(); err != nil || !bytes.Equal(got, body) {
						t.Errorf("%d bytes came back as %d others (%v)", size, len(got), err)
					}
				}
			})
		}
		clients.Wait()
	}
}

func TestOnePoolsTunnelsLeaveRoomForOtherPools(t *testing.T) {
	const limit = 18
	l := listen(t)
	r := start(t, l.Addr(), func(r *rig) { r.opts.MaxConnections = limit })
	for range limit * 8 / 9 {
		openTunnel(t, r, l)
	}
	client, pod := openTunnel(t, r, l) // alone, a pool may have more than that
	_, _ = client.Close(), pod.Close()

	addWellPool(r)
	r.apply()
	process.Eventually(t, "the pool's share", func() bool {
		client := dial(t, r.http)
		defer client.Close()
		return client.send(askUpgrade).response().Header.Get("Limpet-Error") == "pool-crowded"
	})
	process.Eventually(t, "the other pool", func() bool {
		client := dial(t, r.http)
		defer client.Close()
		return client.send("GET / HTTP/1.1|Host: well||").response().StatusCode == http.StatusOK
	})
}

func addWellPool(r *rig) {
	r.pools["well"] = affinity.NewPool("well", affinity.Options{})
	r.pools["well"].Update([]affinity.Pod{podAt("well-0", servePod(r.t, snapshot.HTTP1, hello))})
	r.snap.Site.Hosts = append(r.snap.Site.Hosts, snapshot.Host{Name: "well", Rules: []*snapshot.Rule{ruleFor("well")}})
}

func TestHTTP2ClientsThatReadNothingLoseTheirSlots(t *testing.T) {
	t.Parallel()
	r := start(t, servePod(t, snapshot.HTTP1, hello), func(r *rig) { r.opts.MaxConnections = 1 })
	stalled := dial2(t, r, streamWindow(0)).head(1, true, get2).want("1 200")
	process.Eventually(t, "a slot", func() bool { return dial(t, r.http).send(getRoot).response().StatusCode == http.StatusOK })
	stalled.want("closed")
}
