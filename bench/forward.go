//go:build linux

package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	"limpet.dev/limpet/bench/rig"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/kubelet"
	"limpet.dev/limpet/test/process"
)

// Each request to the backend starts with one of the first three.
const (
	forwardPing     = 'p' // one byte back
	forwardDownload = 'd' // a block back
	forwardUpload   = 'u' // a block follows; one byte back

	forwardBlock = 16 << 20
	forwardPort  = 9000
	forwardBurst = 20
	// forwardPause is a person's, between starting the forward and starting its client.
	forwardPause = time.Second
)

func init() { rig.Register("forward", forwardSuite) }

func forwardSuite(b *rig.B) {
	if !b.Wants("download", "upload", "first-byte", "first-byte-far", "burst-far", "cold-burst-far", "start-far", "heal") {
		return
	}
	b.Version("kubectl", "kubectl", "version", "--client")
	c := cluster.Start(b, cluster.Controllers())
	k := kubelet.Start(kubelet.PodIP(c.Client))
	b.Cleanup(k.Close)
	b.Check(k.Register(context.Background(), c.Client, cluster.NodeName))
	c.Apply(`{apiVersion: v1, kind: Service, metadata: {name: app}, spec: {selector: {app: app}, ports: [{port: 9000}]}}`)
	pod := addForwardPod(b, c, "app-0")
	far := c.WriteKubeconfig(forwardFarAway(b, c.Config))

	programs := map[string][]string{"Limpet": {process.Limpet(b), "forward"}, "kubectl": {"kubectl", "port-forward"}}
	cache := b.TempDir() // kubectl's of the API's resources, which is warm for most users
	start := func(b *rig.B, name, kubeconfig string) string {
		p := b.StartProxy(programs[name][0], programs[name][1], "--kubeconfig", kubeconfig, "--cache-dir", cache, "svc/app", ":9000")
		// WaitFor alone is up to 0.1 s late.
		for began := time.Now(); !strings.Contains(p.Output(), "Forwarding") && time.Since(began) < time.Second; {
			time.Sleep(2 * time.Millisecond)
		}
		return p.WaitFor(`Forwarding from (127\S+)`)[1]
	}
	both := func(kubeconfig string, trial func(b *rig.B, addr string, d time.Duration) rig.Sample) (contenders []rig.Contender) {
		for _, name := range []string{"Limpet", "kubectl"} {
			contenders = append(contenders, rig.Contender{Name: name, Start: func(b *rig.B) rig.Trial {
				addr := start(b, name, kubeconfig)
				return func(d time.Duration) rig.Sample { return trial(b, addr, d) }
			}})
		}
		return contenders
	}
	faster, sooner := []rig.Target{rig.AtLeast(1, "kubectl")}, []rig.Target{rig.AtMost(1, "kubectl")}
	b.Row(rig.Row{Name: "download", Unit: "MiB per second", Close: true, Targets: []rig.Target{rig.AtLeast(1.1, "kubectl")}, Contenders: both(c.Kubeconfig, forwardTransfer(forwardDownload))})
	b.Row(rig.Row{Name: "upload", Unit: "MiB per second", Targets: faster, Contenders: both(c.Kubeconfig, forwardTransfer(forwardUpload))})
	b.Row(rig.Row{Name: "first-byte", Unit: "ms, median", Targets: sooner, Contenders: both(c.Kubeconfig, forwardFirstByte(1))})
	b.Row(rig.Row{Name: "first-byte-far", Unit: "ms, median", Targets: sooner, Contenders: both(far, forwardFirstByte(1))})
	b.Row(rig.Row{Name: "burst-far", Unit: "ms, median", Targets: sooner, Contenders: both(far, forwardFirstByte(forwardBurst))})

	inNewProcess := func(row string, targets []rig.Target, trial func(b *rig.B, addr string, began time.Time) rig.Sample) {
		cold := rig.Row{Name: row, Unit: "ms, median", Cold: true, Targets: targets}
		for _, name := range []string{"Limpet", "kubectl"} {
			cold.Contenders = append(cold.Contenders, rig.Contender{Name: name, Start: func(b *rig.B) rig.Trial {
				return func(time.Duration) (s rig.Sample) {
					began := time.Now()
					b.Scope(func(b *rig.B) { s = trial(b, start(b, name, far), began) })
					return s
				}
			}})
		}
		b.Row(cold)
	}
	inNewProcess("cold-burst-far", sooner, func(b *rig.B, addr string, _ time.Time) rig.Sample {
		time.Sleep(forwardPause)
		return forwardFirstByte(forwardBurst)(b, addr, 0)
	})
	inNewProcess("start-far", nil, func(b *rig.B, addr string, began time.Time) rig.Sample {
		ready := time.Since(began)
		s := forwardFirstByte(forwardBurst)(b, addr, 0)
		return rig.Sample{Value: s.Value + ready.Seconds()*1000, P99: s.P99 + ready}
	})

	b.Row(rig.Row{Name: "heal", Unit: "ms", Cold: true, Targets: []rig.Target{rig.AtMost(1000)}, Contenders: []rig.Contender{{
		Name: "Limpet", Start: func(b *rig.B) rig.Trial {
			addr, lives := start(b, "Limpet", c.Kubeconfig), 0
			return func(time.Duration) rig.Sample {
				pod.Remove()
				served := make(chan error, 1)
				go func() { _, err := forwardPingOnce(addr); served <- err }()
				lives++
				pod = addForwardPod(b, c.For(b), fmt.Sprint("app-", lives))
				ready := time.Now()
				b.Check(<-served)
				return rig.Sample{Value: time.Since(ready).Seconds() * 1000}
			}
		},
	}}})
}

// A forwardPod stops listening when it is removed.
type forwardPod struct {
	pod      *cluster.Pod
	listener net.Listener
}

func (p forwardPod) Remove() {
	p.pod.Remove()
	_ = p.listener.Close()
}

func addForwardPod(b *rig.B, c *cluster.Cluster, name string) forwardPod {
	ips := newPodIPs(1)
	block := make([]byte, forwardBlock)
	listener := forwardListen(b, netip.AddrPortFrom(ips[0], forwardPort), func(conn *net.TCPConn) {
		request := make([]byte, 1)
		for _, err := conn.Read(request); err == nil; _, err = conn.Read(request) {
			switch request[0] {
			case forwardDownload:
				_, _ = conn.Write(block)
			case forwardUpload:
				_ = forwardDrain(conn)
				fallthrough
			default:
				_, _ = conn.Write(request)
			}
		}
	})
	spec := cluster.PodSpec{Name: name, Labels: map[string]string{"app": "app"}, IPs: ips, Ports: []uint16{forwardPort}, NoEcho: true}
	return forwardPod{c.AddPod(spec), listener}
}

func forwardListen(b *rig.B, addr netip.AddrPort, serve func(*net.TCPConn)) net.Listener {
	listener, err := net.Listen("tcp", addr.String())
	b.Check(err)
	process.Serve(b, listener, serve)
	return listener
}

// forwardDrain reads one block, in larger pieces than io.Discard would.
func forwardDrain(conn net.Conn) error {
	buf := make([]byte, 256<<10)
	for range forwardBlock / len(buf) {
		if _, err := io.ReadFull(conn, buf); err != nil {
			return err
		}
	}
	return nil
}

// forwardFarAway puts the API server a round trip of 20 ms away. A new
// connection costs one more, as TCP's handshake would.
func forwardFarAway(b *rig.B, config *rest.Config) *rest.Config {
	const oneWay = 10 * time.Millisecond
	type packet struct {
		due  time.Time
		data []byte
	}
	delay := func(to, from net.Conn) {
		wire := make(chan packet, 4096)
		go func() {
			defer to.Close()
			for p := range wire {
				time.Sleep(time.Until(p.due))
				_, _ = to.Write(p.data)
			}
		}()
		defer close(wire)
		buf := make([]byte, 64<<10)
		for n, err := from.Read(buf); err == nil; n, err = from.Read(buf) {
			wire <- packet{time.Now().Add(oneWay), append([]byte(nil), buf[:n]...)}
		}
	}
	listener := forwardListen(b, netip.AddrPortFrom(cluster.NodeIP, 0), func(near *net.TCPConn) {
		time.Sleep(2 * oneWay)
		if far, err := net.Dial("tcp", strings.TrimPrefix(config.Host, "https://")); err == nil {
			go delay(near, far)
			delay(far, near)
		}
	})
	far := rest.CopyConfig(config)
	far.Host = "https://" + listener.Addr().String()
	return far
}

func forwardTransfer(direction byte) func(*rig.B, string, time.Duration) rig.Sample {
	return func(b *rig.B, addr string, d time.Duration) rig.Sample {
		conn, err := net.Dial("tcp", addr)
		b.Check(err)
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(d + process.Patience))
		request, began, blocks := []byte{direction}, time.Now(), 0
		if direction == forwardUpload {
			request = append(request, make([]byte, forwardBlock)...)
		}
		for ; time.Since(began) < d; blocks++ {
			if _, err = conn.Write(request); err == nil && direction == forwardDownload {
				err = forwardDrain(conn)
			} else if err == nil {
				_, err = conn.Read(make([]byte, 1))
			}
			if err != nil {
				b.Fatalf("after %d blocks: %v", blocks, err)
			}
		}
		return rig.Sample{Value: float64(blocks*forwardBlock>>20) / time.Since(began).Seconds()}
	}
}

// forwardPingOnce returns a new connection that has had its first byte.
func forwardPingOnce(addr string) (net.Conn, error) {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(process.Patience))
	answer := []byte{forwardPing}
	if _, err = conn.Write(answer); err == nil {
		_, err = conn.Read(answer)
	}
	return conn, err
}

// forwardFirstByte opens so many connections at once, and closes them when all have answered.
func forwardFirstByte(together int) func(*rig.B, string, time.Duration) rig.Sample {
	return func(b *rig.B, addr string, d time.Duration) rig.Sample {
		var all []time.Duration
		for began := time.Now(); all == nil || time.Since(began) < d; {
			conns, took := make([]net.Conn, together), make([]time.Duration, together)
			var round errgroup.Group
			for i := range together {
				round.Go(func() (err error) {
					dialled := time.Now()
					conns[i], err = forwardPingOnce(addr)
					took[i] = time.Since(dialled)
					return err
				})
			}
			b.Check(round.Wait())
			for _, conn := range conns {
				_ = conn.Close()
			}
			all = append(all, took...)
		}
		return rig.Sample{Value: rig.Percentile(all, .5).Seconds() * 1000, P99: rig.Percentile(all, .99)}
	}
}
