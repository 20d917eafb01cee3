//go:build linux

package main

import (
	"net"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"limpet.dev/limpet/bench/rig"
	"limpet.dev/limpet/test/cluster"
)

const (
	// loadWorkers is how many requests or messages a load keeps under way.
	loadWorkers = 64
	// loadGrace is how long after a trial's end a missing answer fails it.
	loadGrace = 20 * time.Second
)

// A step does one unit of work, and checks the answer.
type step func() error

// closedLoop has each worker take one step after another, and times every step.
// What ready opens for a worker lasts from trial to trial.
func closedLoop(b *rig.B, p *rig.Proxy, workers int, ready func(worker int) step) rig.Trial {
	return closedLoopThen(b, p, workers, ready, func() {})
}

// closedLoopThen also measures finish, which waits for work that the proxy has put off.
func closedLoopThen(b *rig.B, p *rig.Proxy, workers int, ready func(worker int) step, finish func()) rig.Trial {
	steps, latencies := make([]step, workers), make([][]time.Duration, workers)
	for i := range steps {
		steps[i] = ready(i)
	}
	return func(d time.Duration) rig.Sample {
		sample := p.Measure(func() (work float64) {
			var group errgroup.Group
			start := time.Now()
			for i, step := range steps {
				latencies[i] = latencies[i][:0]
				group.Go(func() error {
					for began := time.Since(start); began < d; {
						if err := step(); err != nil {
							return err
						}
						ended := time.Since(start)
						latencies[i], began = append(latencies[i], ended-began), ended
					}
					return nil
				})
			}
			done := make(chan error, 1)
			go func() { done <- group.Wait() }() // at the latest, the proxy's end releases the workers
			select {
			case err := <-done:
				b.Check(err)
			case <-time.After(d + loadGrace):
				b.Fatalf("an answer was missing %v after the trial's end", loadGrace)
			}
			finish()
			for _, each := range latencies {
				work += float64(len(each))
			}
			return work
		})
		sample.P99 = rig.Percentile(slices.Concat(latencies...), 0.99)
		return sample
	}
}

// dialAs connects from an address that is this client's own.
func dialAs(client int, network, addr string) (net.Conn, error) {
	ip := cluster.Nth(cluster.ClientRange, 1+client).AsSlice()
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: ip}, KeepAlive: -1}
	if network == "udp" {
		dialer.LocalAddr = &net.UDPAddr{IP: ip}
	}
	return dialer.Dial(network, addr)
}
