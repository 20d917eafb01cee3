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

	"limpet.dev/limpet/bench/rig"
	"limpet.dev/limpet/test/process"
)

const (
	streamMessage = 128
	streamChunk   = 1 << 20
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

// A streamLoad readies a load for a running proxy.
type streamLoad func(*rig.B, *rig.Proxy, *streamClients) rig.Trial

// stickiness is the pod that each of a benchmark's clients got first.
type stickiness []atomic.Uint32

func (s stickiness) check(client int, pod uint32) error {
	if first := s[client].Swap(pod); first != 0 && first != pod {
		return fmt.Errorf("client %d moved from pod %d to pod %d", client, first, pod)
	}
	return nil
}

type streamClients struct {
	addr string
	pods stickiness
}

// dial connects from the client's own address, and has one round trip.
func (c *streamClients) dial(network string, client int) (net.Conn, error) {
	conn, err := dialAs(client, network, c.addr)
	if err != nil {
		return nil, err
	}
	if err := c.roundTrip(conn, client, make([]byte, streamMessage)); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// keep dials for so many clients, until b ends.
func (c *streamClients) keep(b *rig.B, network string, clients int) []net.Conn {
	conns := make([]net.Conn, clients)
	for client := range conns {
		conn, err := c.dial(network, client)
		b.Check(err)
		b.Cleanup(func() { _ = conn.Close() })
		conns[client] = conn
	}
	return conns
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
	return func(b *rig.B, p *rig.Proxy, c *streamClients) rig.Trial {
		conns := c.keep(b, network, loadWorkers)
		return closedLoop(b, p, len(conns), func(client int) step {
			buf := make([]byte, streamMessage)
			return func() error { return c.roundTrip(conns[client], client, buf) }
		})
	}
}

// downloads dials for each trial: between them, the buffers of kept connections would fill uncounted.
func downloads(b *rig.B, p *rig.Proxy, c *streamClients) rig.Trial {
	return func(d time.Duration) (sample rig.Sample) {
		b.Scope(func(b *rig.B) {
			sample = closedLoop(b, p, 16, func(client int) step {
				var conn net.Conn
				buf := make([]byte, streamChunk)
				return func() (err error) {
					if conn == nil {
						if conn, err = c.dial("tcp", client); err != nil {
							return err
						}
						b.Cleanup(func() { _ = conn.Close() })
					}
					if _, err := io.ReadFull(conn, buf); err != nil {
						return err
					}
					return c.pods.check(client, uint32(buf[len(buf)-1]))
				}
			})(d)
		})
		return sample
	}
}

func reconnections(b *rig.B, p *rig.Proxy, c *streamClients) rig.Trial {
	return closedLoop(b, p, loadWorkers, func(client int) step {
		return func() error {
			client = (client + loadWorkers) % len(c.pods)
			conn, err := c.dial("tcp", client)
			if err != nil {
				return err
			}
			defer conn.Close()
			if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
				return fmt.Errorf("want the pod's close, got %w", err)
			}
			return nil
		}
	})
}
