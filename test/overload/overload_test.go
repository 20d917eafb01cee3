//go:build lab && linux

package overload

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"limpet.dev/limpet/test/process"
)

const (
	full           = "503 too-many-connections"
	tooManyWaiting = "503 too-many-waiting"
	crowded        = "503 pool-crowded"
	excess         = 500 // how far a flood goes past a limit
)

// One process takes every load in turn, so each meets what the earlier ones left behind.
func TestOverload(t *testing.T) {
	g := start(t)
	c, err := dial(g.http)
	process.Check(t, err)
	var resting []session
	for _, pool := range pools {
		resting = append(resting, newSession(t, c, pool, ""))
		for i := range 16 {
			resting = append(resting, newSession(t, c, pool, fmt.Sprint("resting-", i)))
		}
	}
	process.Check(t, c.Close())
	g.keepBusy(t, "shop")
	g.keepBusy(t, "calm")
	// From here on a lost pin shows: the hash would send half of the keys to the new pod.
	g.addPods(t)
	process.Eventually(t, "the new pods", func() bool { return g.metric(t, "limpet_pool_pods{") == 2*len(pools) })
	for _, path := range []string{"/healthz", "/readyz", "/metrics"} {
		repeat(t, path, 200*time.Millisecond, func() error { _, err := g.askAdmin(path); return err })
	}
	// The slack is for probes under way, connections to pods and the doors' pipes.
	usual := map[string]int{"limpet_http_connections ": 0, "limpet_stream_open_connections{": 0, "process_open_fds ": 64, "go_goroutines ": 16}
	for name := range usual {
		usual[name] += g.metric(t, name)
	}

	for _, load := range []struct {
		name string
		run  func(*testing.T, *gateway)
	}{
		{"slow headers", slowHeaders},
		{"slow large headers", slowLargeHeaders},
		{"slow TLS handshakes", slowHandshakes},
		{"slow HTTP2 headers", slowHTTP2Headers},
		{"slow readers", slowReaders},
		{"idle connections", idleConnections},
		{"WebSockets", webSockets},
		{"HTTP2 streams with no window", windowlessStreams},
		{"HTTP2 pings that are not read", unreadPings},
		{"stream connections", streamConnections},
		{"new sessions", floodOfSessions},
		{"UDP flows", udpFlows},
		{"DNS clients", dnsClients},
		{"admin connections", adminConnections},
		{"a pod that hangs", hangingPod},
		{"HTTP2 uploads to a pod that hangs", hangingUploads},
		{"all at once", allAtOnce},
	} {
		t.Run(load.name, func(t *testing.T) {
			g.peak.Store(0)
			t.Run("load", func(t *testing.T) { load.run(t, g) })
			for name, most := range usual {
				process.Eventually(t, fmt.Sprint(name, " to fall back to ", most), func() bool {
					g.closeUnused()
					return g.metric(t, name) <= most
				})
			}
			c, err := dial(g.http)
			process.Check(t, err)
			defer c.Close()
			for _, s := range resting {
				process.Check(t, s.resume(c))
			}
			if moves := g.metric(t, "limpet_moves_total"); moves > 0 {
				t.Errorf("%d sessions moved", moves)
			}
			if strings.Contains(g.Output(), "too many open files") {
				t.Error("the descriptors ran out")
			}
			peak := g.peak.Load()
			if t.Logf("peak memory: %d MiB", peak>>20); peak > memoryCap {
				t.Errorf("that is over the cap of %d MiB", memoryCap>>20)
			}
		})
	}
}

func (g *gateway) httpLimit(t *testing.T) int { return g.metric(t, "limpet_http_connections_limit ") }

// overfill holds more connections than the HTTP door takes, and wants newcomers served meanwhile.
func (g *gateway) overfill(t *testing.T, addr, send string, fates ...string) map[string]int {
	t.Helper()
	limit := g.httpLimit(t)
	counts := open(t, addr, limit+excess, send).settle(t, limit, append(fates, full, dropped)...)
	process.Eventually(t, "the door to be within its limit", func() bool { return g.metric(t, "limpet_http_connections ") <= limit })
	g.wantNewcomersServed(t)
	return counts
}

// A connection is safe for its first moments, so a newcomer may have to do as Retry-After says.
func (g *gateway) wantNewcomersServed(t *testing.T) {
	t.Helper()
	process.Eventually(t, "a newcomer to be served", func() bool {
		err := visit(g.http, "calm")
		if !closed(err) {
			process.Check(t, err)
		}
		return err == nil
	})
	process.Check(t, visit(streamAddr(streamPort["calm"]), "calm"))
	process.Check(t, visitUDP(strangers.Addr().Next(), "calm"))
	for _, network := range []string{"udp", "tcp"} {
		_, err := g.lookUp(network, "calm", 100)
		process.Check(t, err)
	}
}

const unfinished = "GET / HTTP/1.1\r\nHost: shop.test\r\nX-Slow: "

func slowHeaders(t *testing.T, g *gateway) { g.overfill(t, g.http, unfinished) }

// If they were all kept, these heads would pass the cap. So would those of the next two loads.
func slowLargeHeaders(t *testing.T, g *gateway) {
	if g.overfill(t, g.http, unfinished+strings.Repeat("x", 60<<10), tooManyWaiting)[tooManyWaiting] == 0 {
		t.Error("no large head was refused")
	}
}

func slowHandshakes(t *testing.T, g *gateway) { g.overfill(t, g.https, slowHello(), otherProtocol) }

func slowHello() (records string) {
	const record = "\x16\x03\x01\x3c\x00" // 15 KiB of handshake
	hello := "\x01\x00\xff\x00" + strings.Repeat("x", 60<<10-4)
	for ; hello != ""; hello = hello[15<<10:] {
		records += record + hello[:15<<10]
	}
	return records
}

func slowReaders(t *testing.T, g *gateway) {
	// They come in waves, or on a busy machine the pods would seem to hang.
	const wave = 500
	for begun, limit := 0, g.httpLimit(t); begun < limit+excess && !t.Failed(); {
		counts := open(t, g.http, wave, request("shop", "/plain/endless", "")).settle(t, 0, "200", full, dropped)
		if begun += wave; begun < limit && counts["200"] < wave {
			t.Errorf("only %d of %d downloads began, though there was room", counts["200"], wave)
		}
	}
	g.wantNewcomersServed(t)
}

func idleConnections(t *testing.T, g *gateway) {
	const refused = "limpet_http_connections_refused_total"
	before := g.metric(t, refused)
	g.overfill(t, g.http, "")
	if counted := g.metric(t, refused) - before; counted < excess {
		t.Errorf("%d connections were counted as refused; want at least %d", counted, excess)
	}
}

// WebSockets never lose their place, so only the pool's share leaves room for others.
func webSockets(t *testing.T, g *gateway) {
	const upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
	const wave = 100
	limit, held, refused := g.httpLimit(t), 0, 0
	for range limit/wave + 1 {
		counts := open(t, g.http, wave, request("shop", "/", upgrade)).settle(t, 0, "101", crowded)
		held, refused = held+counts["101"], refused+counts[crowded]
	}
	if held < limit*3/4 || refused == 0 {
		t.Errorf("of %d places, the pool got %d, and was refused %d", limit, held, refused)
	}
	open(t, g.http, wave/2, request("calm", "/", upgrade)).settle(t, 0, "101")
	g.wantNewcomersServed(t)
}

// floodStream holds more slow readers than the stream door gives one pool.
func (g *gateway) floodStream(t *testing.T) {
	const refused = `limpet_stream_errors_total{pool="default/shop",protocol="tcp",reason="overloaded"}`
	before := g.metric(t, refused)
	counts := open(t, streamAddr(streamPort["shop"]+1), limits.StreamConnections+excess, request("shop", "/plain/endless", "")).settle(t, 0, "200", dropped)
	if counted := g.metric(t, refused) - before; counts["200"] == 0 || counts[dropped] < excess || counted != counts[dropped] {
		t.Errorf("%d connections were counted as refused, of %v", counted, counts)
	}
}

func streamConnections(t *testing.T, g *gateway) {
	g.floodStream(t)
	g.wantNewcomersServed(t)
}

// floodAdmin is in the way of the probes, which go on throughout.
func (g *gateway) floodAdmin(t *testing.T) {
	openFrom(t, strangers.Addr().Next(), g.admin, limits.AdminConnections+2*excess, unfinished+strings.Repeat("x", 7<<10))
}

func adminConnections(t *testing.T, g *gateway) {
	before := g.metric(t, "process_open_fds ")
	g.floodAdmin(t)
	// The scrape is accepted after the flood. The slack is for the sessions' connections to pods.
	if grown := g.metric(t, "process_open_fds ") - before; grown > limits.AdminConnections+32 {
		t.Errorf("the flood took %d descriptors; the limit is %d", grown, limits.AdminConnections)
	}
	g.wantNewcomersServed(t)
}

// allAtOnce comes after the pins have been filled. The floods that time out by themselves come last.
func allAtOnce(t *testing.T, g *gateway) {
	g.hang.Lock()
	defer g.hang.Unlock()
	g.floodStream(t)
	open(t, g.http, excess, request("stuck", "/plain", ""))
	open(t, g.http, excess, unfinished+strings.Repeat("x", 60<<10))
	for range g.httpLimit(t) / excess {
		open(t, g.http, excess, request("shop", "/plain/endless", "")).settle(t, 0, "200", full, tooManyWaiting, crowded, dropped)
	}
	g.floodFlows(t)
	g.floodSubnets(t)
	// These take the place of the slow readers, and of all loads they hold the most.
	open(t, g.https, 2*excess, slowHello())
	g.floodDNSConnections(t)
	g.floodAdmin(t)
	t.Log("descriptors:", g.metric(t, "process_open_fds "), "pins:", g.metric(t, "limpet_pool_pins{"))
	g.wantNewcomersServed(t)
}

func floodOfSessions(t *testing.T, g *gateway) {
	flooded := pools[:3]
	for round, filled := 0, 0; filled < len(flooded) && !t.Failed(); round++ {
		if round == 40 {
			t.Fatalf("%d pins are held, and some pool still takes more", g.metric(t, "limpet_pool_pins{"))
		}
		g.newSessions(t, flooded, round, 8000)
		filled = 0
		for _, pool := range flooded {
			filled += min(g.metric(t, `limpet_pins_evicted_total{pool="default/`+pool+`"}`), 1)
		}
	}
	t.Log("pins:", g.metric(t, "limpet_pool_pins{"), "sessions:", g.metric(t, "limpet_pod_sessions{"))
	g.wantNewcomersServed(t)
	if unpinned := g.metric(t, `limpet_unpinned_total{pool="default/calm"}`); unpinned > 0 {
		t.Errorf("the calm pool had no room for %d pins", unpinned)
	}
}

func hangingPod(t *testing.T, g *gateway) {
	limit := g.httpLimit(t)
	var f *flood
	func() {
		g.hang.Lock()
		defer g.hang.Unlock()
		f = open(t, g.http, limit+excess, request("stuck", "/plain", "X-Key: resting-0\r\n"))
		if counts := f.settle(t, limit/2, full, tooManyWaiting, dropped); counts[tooManyWaiting] == 0 || counts[waiting] == 0 {
			t.Error("want some requests to wait for the pod, and some refused")
		}
		g.wantNewcomersServed(t)
	}()
	if f.settle(t, 0, "204", full, tooManyWaiting, dropped)["204"] == 0 {
		t.Error("no request that had waited got its response")
	}
}
