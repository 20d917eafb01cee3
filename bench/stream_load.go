//go:build linux

package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"limpet.dev/limpet/bench/rig"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

const (
	streamMessage = 128
	streamChunk   = 1 << 20
	// streamGrace is how long after a trial's end a missing answer fails it.
	streamGrace = 20 * time.Second
)

// A streamPod starts a backend, every byte from which is its id.
type streamPod func(b *rig.B, addr netip.AddrPort, id byte)

func tcpPod(handle func(conn net.Conn, ids []byte)) streamPod {
	return func(b *rig.B, addr netip.AddrPort, id byte) {
		l, err := net.Listen("tcp", addr.String())
		b.Check(err)
		ids := bytes.Repeat([]byte{id}, streamChunk)
		process.Serve(b, l, func(conn *net.TCPConn) { handle(conn, ids) })
	}
}

func answerOnce(conn net.Conn, ids []byte) { _ = answerMessage(conn, ids, make([]byte, streamMessage)) }

func answerEach(conn net.Conn, ids []byte) {
	for buf := make([]byte, streamMessage); answerMessage(conn, ids, buf) == nil; {
	}
}

func answerMessage(conn net.Conn, ids, buf []byte) error {
	_, err := io.ReadFull(conn, buf)
	if err == nil {
		_, err = conn.Write(ids[:streamMessage])
	}
	return err
}

func sendForever(conn net.Conn, ids []byte) {
	for err := answerMessage(conn, ids, make([]byte, streamMessage)); err == nil; {
		_, err = conn.Write(ids)
	}
}

func udpPod(b *rig.B, addr netip.AddrPort, id byte) {
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(addr))
	b.Check(err)
	b.Cleanup(func() { _ = conn.Close() })
	go func() {
		for buf, ids := make([]byte, streamMessage), bytes.Repeat([]byte{id}, streamMessage); ; {
			_, from, err := conn.ReadFromUDPAddrPort(buf)
			if err != nil {
				return
			}
			_, _ = conn.WriteToUDPAddrPort(ids, from)
		}
	}()
}

// A streamLoad works until end, and returns how much it did.
type streamLoad func(c *streamClients, end time.Time) (float64, error)

// stickiness is the pod that each of a benchmark's clients got first.
type stickiness []atomic.Uint32

func (s stickiness) check(client int, pod uint32) error {
	if first := s[client].Swap(pod); first != 0 && first != pod {
		return fmt.Errorf("client %d moved from pod %d to pod %d", client, first, pod)
	}
	return nil
}

// inParallel returns the sum of n workers' counts.
func inParallel(n int, worker func(i int) (int, error)) (float64, error) {
	var group errgroup.Group
	var total atomic.Int64
	for i := range n {
		group.Go(func() error {
			done, err := worker(i)
			total.Add(int64(done))
			return err
		})
	}
	err := group.Wait()
	return float64(total.Load()), err
}

type streamClients struct {
	addr string
	pods stickiness
}

func newStreamClients(addr string) *streamClients {
	return &streamClients{addr, make(stickiness, 1024)}
}

// session dials from the client's own address, and has one round trip before work.
func (c *streamClients) session(network string, client int, end time.Time, work func(net.Conn) error) error {
	ip := cluster.Nth(cluster.ClientRange, 1+client).AsSlice()
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: ip}, KeepAlive: -1}
	if network == "udp" {
		dialer.LocalAddr = &net.UDPAddr{IP: ip}
	}
	conn, err := dialer.Dial(network, c.addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(end.Add(streamGrace))
	if err := c.roundTrip(conn, client, make([]byte, streamMessage)); err != nil {
		return err
	}
	return work(conn)
}

func (c *streamClients) roundTrip(conn net.Conn, client int, buf []byte) error {
	if _, err := conn.Write(buf); err != nil {
		return err
	}
	if _, err := io.ReadFull(conn, buf); err != nil {
		return err
	}
	return c.pods.check(client, uint32(buf[len(buf)-1]))
}

func roundTrips(network string) streamLoad {
	return func(c *streamClients, end time.Time) (float64, error) {
		return inParallel(64, func(client int) (n int, err error) {
			err = c.session(network, client, end, func(conn net.Conn) (err error) {
				for buf := make([]byte, streamMessage); err == nil && time.Now().Before(end); n++ {
					err = c.roundTrip(conn, client, buf)
				}
				return err
			})
			return n, err
		})
	}
}

func (c *streamClients) download(end time.Time) (float64, error) {
	return inParallel(16, func(client int) (mib int, err error) {
		err = c.session("tcp", client, end, func(conn net.Conn) (err error) {
			for buf := make([]byte, streamChunk); err == nil && time.Now().Before(end); mib++ {
				if _, err = io.ReadFull(conn, buf); err == nil {
					err = c.pods.check(client, uint32(buf[len(buf)-1]))
				}
			}
			return err
		})
		return mib, err
	})
}

func (c *streamClients) reconnect(end time.Time) (float64, error) {
	const workers = 64
	awaitClose := func(conn net.Conn) error {
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			return fmt.Errorf("want the pod's close, got %w", err)
		}
		return nil
	}
	return inParallel(workers, func(i int) (n int, err error) {
		for ; err == nil && time.Now().Before(end); n++ {
			err = c.session("tcp", (i+n*workers)%len(c.pods), end, awaitClose)
		}
		return n, err
	})
}
