//go:build linux

package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"limpet.dev/limpet/bench/rig"
	"limpet.dev/limpet/test/process"
)

// A haproxyReplica is one of two that share a stick table, for the template haproxy-http.cfg.
type haproxyReplica struct {
	Name          string
	First, Second string // where each listens for the other
	Stats         string
}

// A replicaPair shares its sessions. Only the first takes the load.
type replicaPair struct {
	first, second *httpFront
	store         *process.Process // nil if there is none
	copied        func() int       // how many sessions the second holds
}

// newSessionRow sends a key that was never seen with every request. With all, everything that
// shares the sessions runs on the proxy's core and counts; otherwise only the first replica does.
func newSessionRow(name string, all bool) rig.Row {
	var pods httpPods
	contender := func(name string, start func(*rig.B, httpSite) replicaPair) rig.Contender {
		return rig.Contender{Name: name, Start: func(b *rig.B) rig.Trial {
			pair := start(b, httpSite{keyed: &byHeader}.over(pods))
			if !all {
				pair.second.MoveToLoad()
				return pair.newSessions(b)
			}
			pair.first.Include(pair.second.Process)
			if pair.store != nil {
				pair.first.Include(pair.store)
			}
			return pair.newSessions(b)
		}}
	}
	return rig.Row{
		Name: name, Unit: "sessions per CPU-second", Brief: true, Setup: func(b *rig.B) { pods = startHTTPPods(b) },
		Contenders: []rig.Contender{contender(limpetHTTP.name, startLimpetPair), contender(haproxyHTTP.name, startHAProxyPair)},
		Targets:    []rig.Target{rig.AtLeast(1, haproxyHTTP.name)},
	}
}

func startLimpetPair(b *rig.B, site httpSite) replicaPair {
	store, flags := startValkey(b)
	site.store = flags
	pair := replicaPair{first: limpetHTTP.listen(b, site), second: limpetHTTP.listen(b, site), store: store.Process}
	metrics := "http://" + pair.second.Listening("admin") + "/metrics"
	client := &http.Client{Transport: &http.Transport{DisableCompression: true}, Timeout: loadGrace}
	pair.copied = func() int {
		response, err := client.Get(metrics)
		b.Check(err)
		return int(scan(b, readAndClose(b, response.Body), `\nlimpet_pool_pins\{.*\} (\S+)`)[0])
	}
	return pair
}

func startHAProxyPair(b *rig.B, site httpSite) replicaPair {
	first, second := freeAddr(), freeAddr()
	start := func(name string) *httpFront {
		site.replication = &haproxyReplica{Name: name, First: first, Second: second, Stats: freeAddr()}
		return haproxyHTTP.listen(b, site)
	}
	pair := replicaPair{first: start("first"), second: start("second")}
	pair.copied = func() int {
		conn, err := net.Dial("tcp", pair.second.replication.Stats)
		b.Check(err)
		_, err = io.WriteString(conn, "show table\n")
		b.Check(err)
		return int(scan(b, readAndClose(b, conn), `used:(\d+)`)[0])
	}
	return pair
}

func readAndClose(b *rig.B, r io.ReadCloser) string {
	defer r.Close()
	text, err := io.ReadAll(r)
	b.Check(err)
	return string(text)
}

// newSessions ends a trial only when the second replica holds every session. Then it
// sends each worker's last session to that replica, which must choose the same pod.
func (p replicaPair) newSessions(b *rig.B) rig.Trial {
	type begun struct {
		number int
		pod    []byte
	}
	var counts [loadWorkers]int
	var last [loadWorkers]begun
	load := closedLoopThen(b, p.first.Proxy, loadWorkers, func(i int) step {
		c := p.first.keep(b, i)
		var request []byte
		return func() error {
			number := counts[i]*loadWorkers + i
			request = fmt.Appendf(request[:0], "GET /first HTTP/1.1\r\nHost: "+siteHost+"\r\nX-Key: %s\r\n\r\n", sessionName(number))
			pod, err := c.ask(request)
			counts[i], last[i] = counts[i]+1, begun{number, append(last[i].pod[:0], pod...)}
			return err
		}
	}, func() {
		var total int
		for _, n := range counts {
			total += n
		}
		process.Eventually(b, fmt.Sprint("the second replica to hold ", total, " sessions"), func() bool { return p.copied() == total })
	})
	other := p.second.keep(b, 0)
	return func(d time.Duration) rig.Sample {
		sample := load(d)
		for _, each := range last {
			s := byHeader.session(sessionName(each.number))
			s.pod = string(each.pod)
			_, err := other.ask([]byte(s.request("/")))
			b.Check(err)
		}
		return sample
	}
}
