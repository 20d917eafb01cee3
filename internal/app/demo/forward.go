package demo

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/internal/door/forward"
)

const forwarded = 30

// portForward runs the real door, with loopback sockets in place of tunnels.
// Without it every connection goes to the first pod, as kubectl's do.
func portForward(ctx context.Context, _ *stage) (outcome, error) {
	cluster := &loopbackCluster{changes: make(chan []forward.Pod, 2)}
	for i := range fewPods {
		pod, err := echo.Start(fmt.Sprintf("db-%d", i), loopback, 0)
		if err != nil {
			return outcome{}, err
		}
		defer pod.Close()
		cluster.pods = append(cluster.pods, pod)
	}
	cluster.publish()
	door, err := forward.Start(ctx, forward.Options{
		Targets: []forward.Target{{Name: "service/db", Ports: []forward.Port{{Name: "db"}}, Source: cluster}},
		Dialer:  cluster, Balance: forward.RoundRobin, Addresses: []string{loopback.String()},
	})
	if err != nil {
		return outcome{}, err
	}
	defer door.Close()

	first := cluster.pods[0]
	reachedWithout, _ := connectOften(first.TCP[0])
	reachedWith, failedBefore := connectOften(door.Addr(0, 0))
	first.Close()
	cluster.pods = cluster.pods[1:]
	cluster.publish()
	_, failedWithout := connectOften(first.TCP[0])
	_, failedWith := connectOften(door.Addr(0, 0))

	const text = "%d connections reached %d of %d pods\n%d of the next %[1]d failed once %[5]s was deleted"
	return outcome{
		without: fmt.Sprintf(text, forwarded, reachedWithout, fewPods, failedWithout, first.Name),
		with:    fmt.Sprintf(text, forwarded, reachedWith, fewPods, failedWith, first.Name),
		held:    reachedWith == fewPods && failedBefore+failedWith == 0,
	}, nil
}

func connectOften(addr netip.AddrPort) (pods, failed int) {
	client := &http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	reached := map[string]bool{}
	for range forwarded {
		if pod, err := podOf(client.Get("http://" + addr.String())); err == nil {
			reached[pod] = true
		} else {
			failed++
		}
	}
	return len(reached), failed
}

// A loopbackCluster is the door's source of pods, and its dialer.
type loopbackCluster struct {
	pods    []*echo.Pod
	changes chan []forward.Pod
}

func (c *loopbackCluster) publish() {
	var pods []forward.Pod
	for _, pod := range c.pods {
		endpoint := affinity.Endpoint{Addr: loopback, Ports: []affinity.Port{{Name: "db", Number: pod.TCP[0].Port()}}}
		pods = append(pods, forward.Pod{Status: "ready", Pod: affinity.Pod{
			Name: "default/" + pod.Name, State: affinity.Ready, Endpoints: []affinity.Endpoint{endpoint},
		}})
	}
	c.changes <- pods
}

func (c *loopbackCluster) Watch(ctx context.Context, update func([]forward.Pod), _ func(string)) {
	for {
		select {
		case pods := <-c.changes:
			update(pods)
		case <-ctx.Done():
			return
		}
	}
}

func (*loopbackCluster) Refresh() {}

func (*loopbackCluster) WhyEmpty() string { return "all have been deleted" }

func (*loopbackCluster) Reach(context.Context, *affinity.Member) error { return nil }

func (*loopbackCluster) Prepare(context.Context, *affinity.Member, int) {}

func (*loopbackCluster) Dial(ctx context.Context, _ *affinity.Member, port uint16) (forward.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", netip.AddrPortFrom(loopback, port).String())
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}
