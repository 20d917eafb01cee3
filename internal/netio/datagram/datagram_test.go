package datagram

import (
	"errors"
	"net"
	"net/netip"
	"testing"
	"time"
)

func echo(t *testing.T, sockets []*Socket) {
	for _, s := range sockets {
		done := make(chan error)
		go func() {
			for reader, writer := NewReader(4, 64), new(Writer); ; {
				packets, err := reader.Read(s)
				if err != nil {
					done <- err
					return
				}
				writer.Write(s, packets...)
			}
		}()
		t.Cleanup(func() {
			_ = s.Close()
			if err := <-done; !errors.Is(err, net.ErrClosed) {
				t.Errorf("a closed socket reads as %v", err)
			}
		})
	}
}

func TestAllAddressesAreServedEitherWay(t *testing.T) {
	for name, open := range map[string]func(uint16) ([]*Socket, error){"this system's way": listenAll, "a socket for each": listenEach} {
		t.Run(name, func(t *testing.T) {
			sockets, err := open(0)
			if err != nil {
				t.Fatal(err)
			}
			echo(t, sockets)
			port := sockets[0].Addr().Port()
			if _, err := open(port); err == nil {
				t.Error("the port could be bound twice")
			}
			addrs := []netip.Addr{netip.MustParseAddr("127.0.0.1")}
			if s, err := listen(netip.AddrPortFrom(netip.IPv6Loopback(), 0)); err == nil {
				addrs, _ = append(addrs, netip.IPv6Loopback()), s.Close()
			}
			for _, addr := range addrs {
				conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, port)))
				if err != nil {
					t.Fatal(err)
				}
				defer conn.Close()
				_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
				const burst = 10 // more than a batch
				for size := range burst {
					_, _ = conn.Write(make([]byte, size))
				}
				sizes := map[int]bool{}
				for range burst {
					n, err := conn.Read(make([]byte, 64))
					if sizes[n] = true; err != nil {
						t.Fatal(addr, err)
					}
				}
				if len(sizes) != burst {
					t.Errorf("%s: the sizes that came back are %v", addr, sizes)
				}
			}
		})
	}
}
