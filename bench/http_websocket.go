//go:build linux

package main

import (
	"context"
	"fmt"
	"net/http"
	"syscall"
	"time"

	"github.com/coder/websocket"
	"golang.org/x/sync/errgroup"

	"limpet.dev/limpet/bench/rig"
	"limpet.dev/limpet/internal/app/demo/echo"
)

// webSocketRow weighs a new proxy that holds idle WebSockets, each of which has
// carried a message and still can.
func webSocketRow(b *rig.B, proxies ...httpProxy) rig.Row {
	// Each takes two descriptors in the proxy, and two here. nginx sheds near its limit.
	var limit syscall.Rlimit
	b.Check(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	sockets := min(b.Size(10_000, 500), int(min(limit.Cur, 1<<20)/2)*9/10)

	pods := httpPods(newPodIPs(podCount))
	row := rig.Row{
		Name: "websockets", Unit: fmt.Sprintf("MiB with %d idle", sockets), Cold: true, Repeats: 2,
		Targets: []rig.Target{rig.AtMost(1, "HAProxy")},
		Setup: func(b *rig.B) {
			for i, ip := range pods {
				pod, err := echo.Start(fmt.Sprint("pod-", i), ip, 8080)
				b.Check(err)
				b.Cleanup(pod.Close)
			}
		},
	}
	for _, proxy := range proxies {
		row.Contenders = append(row.Contenders, rig.Contender{Name: proxy.name, Start: func(b *rig.B) rig.Trial {
			return func(time.Duration) (sample rig.Sample) {
				b.Scope(func(b *rig.B) {
					sample = holdWebSockets(b, proxy.open(b, httpSite{upgrades: true, sockets: sockets}.over(pods), 1))
				})
				return sample
			}
		}})
	}
	return row
}

func holdWebSockets(b *rig.B, f *httpFront) rig.Sample {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	conns := make([]*websocket.Conn, f.sockets)
	b.Cleanup(func() {
		for _, conn := range conns {
			if conn != nil {
				_ = conn.CloseNow()
			}
		}
	})
	client := &http.Client{Transport: new(http.Transport)}
	talkOnEach := func() {
		var group errgroup.Group
		group.SetLimit(16)
		for i := range conns {
			group.Go(func() (err error) {
				if conns[i] == nil {
					conns[i], _, err = websocket.Dial(ctx, f.url("/"), &websocket.DialOptions{HTTPClient: client, Host: siteHost})
				}
				if err == nil {
					err = conns[i].Write(ctx, websocket.MessageText, []byte("hello"))
				}
				if err == nil {
					_, _, err = conns[i].Read(ctx)
				}
				return err
			})
		}
		b.Check(group.Wait())
	}
	talkOnEach()
	time.Sleep(2 * time.Second)
	sample := rig.Sample{Value: float64(f.RSS()) / (1 << 20), Anonymous: f.Anonymous()}
	talkOnEach()
	return sample
}
