package stream

import (
	"context"
	"io"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"limpet.dev/limpet/internal/limits/grace"
	"limpet.dev/limpet/test/process"
)

func (r *rig) stop(from, to time.Duration) (done chan error) {
	r.EndLongConnections(grace.Window{From: time.Now().Add(from), To: time.Now().Add(to)})
	done = make(chan error, 1)
	ctx, cancel := context.WithTimeout(r.Context(), process.Patience)
	go func() { defer cancel(); done <- r.Shutdown(ctx) }()
	process.Eventually(r, "the port closes", func() bool { return !r.addr(tcp).IsValid() })
	return done
}

func TestConnectionsAndFlowsGoOnUntilTheWindow(t *testing.T) {
	eachEngine(t, Options{}, func(r *rig) {
		pods := r.echoes(1)
		r.serve(pods...)
		conn, flow := r.connect(tcp, 0), r.connect(udp, 0)
		for _, c := range []net.Conn{conn, flow, flow} {
			r.ask(c)
		}
		done := r.stop(time.Hour, 2*time.Hour)
		r.ask(conn)
		process.Check(r, conn.Close())
		r.wantOpen(tcp, 0)
		for range 20 { // the flow alone keeps the door open, for new ones too
			r.ask(flow)
			r.ask(r.connect(udp, 0))
		}
		r.pool.Update(nil)
		process.Check(r, <-done)
	})
}

func TestABriefFlowKeepsNoReplicaRunning(t *testing.T) {
	eachEngine(t, Options{}, func(r *rig) {
		r.serve(r.echoes(1)...)
		r.ask(r.connect(udp, 0))
		process.Check(r, <-r.stop(time.Hour, 2*time.Hour))
	})
}

func TestEachConnectionAndFlowHasItsOwnMoment(t *testing.T) {
	eachEngine(t, Options{}, func(r *rig) {
		r.serve(r.echoes(1)...)
		const each = 60
		var conns []net.Conn
		for i := range each {
			conns = append(conns, r.connect(tcp, 0))
			flow := r.connect(udp, 0)
			for _, c := range []net.Conn{conns[i], flow, flow} {
				r.ask(c)
			}
		}
		r.stop(-1000*time.Hour, 1000*time.Hour) // about half of the moments have come
		process.Eventually(r, "some of each have ended", func() bool { return r.open(tcp) < each*9/10 && r.open(udp) < each*9/10 })
		_, _ = r.connect(udp, 0).Write([]byte("hello\n"))
		r.wantFailures(udp, dropped, 1)
		conns = slices.DeleteFunc(conns, func(c net.Conn) bool { _, err := ask(c); return err != nil })
		if len(conns) < each/10 || r.open(udp) < each/10 {
			r.Errorf("only %d connections and %v flows are left", len(conns), r.open(udp))
		}
	})
}

func TestAQuietConnectionIsClosedAndABusyOneReset(t *testing.T) {
	eachEngine(t, Options{}, func(r *rig) {
		podsEnd := make(chan error, 1)
		r.serve(r.pod("app", func(conn *net.TCPConn) {
			what := make([]byte, 1)
			_, _ = conn.Read(what)
			_, err := conn.Write(what)
			if what[0] == 'q' {
				_, err = io.ReadAll(conn)
				podsEnd <- err
				return
			}
			for block := make([]byte, 64<<10); err == nil; {
				_, err = conn.Write(block)
			}
		}))
		quiet, busy := r.connect(tcp, 0), r.connect(tcp, 0)
		for conn, what := range map[net.Conn]string{quiet: "q", busy: "b"} {
			_, _ = io.WriteString(conn, what)
			_, err := conn.Read(make([]byte, 1))
			process.Check(r, err)
		}
		process.Eventually(r, "the download has stalled", func() (stalled bool) {
			for _, w := range r.workers {
				w.Do(func() {
					for c := range w.calls {
						stalled = stalled || c.client.Written() > 1 && !c.pod.Drained() && c.client.Undelivered()
					}
				})
			}
			return stalled
		})
		process.Check(r, <-r.stop(0, 0))
		if got, err := io.ReadAll(quiet); len(got) > 0 || err != nil {
			r.Errorf("the quiet client got %q and %v", got, err)
		}
		process.Check(r, <-podsEnd)
		if _, err := io.Copy(io.Discard, busy); err == nil || os.IsTimeout(err) {
			r.Errorf("half a download ended with %v", err)
		}
	})
}
