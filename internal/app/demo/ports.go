package demo

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"time"
)

func twoPorts(ctx context.Context, s *stage) (outcome, error) {
	for _, port := range s.ports {
		if err := await(ctx, func() error { _, err := callPort(port, 0); return err }); err != nil {
			return outcome{}, err
		}
	}
	return compare("%d of %d clients got different pods on the two ports", func(withLimpet bool, t tally) error {
		ports := s.ports[:2]
		if withLimpet {
			ports = s.ports[2:]
		}
		return t.visit(clients, len(ports), func(client, nth int) (string, error) { return callPort(ports[nth], client) })
	})
}

// callPort opens a TCP connection as the client, and returns the pod that answers.
func callPort(port uint16, client int) (string, error) {
	conn, err := net.DialTimeout("tcp", netip.AddrPortFrom(loopback, port).String(), patience)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(patience)); err != nil {
		return "", err
	}
	if _, err := fmt.Fprintf(conn, "PROXY TCP4 %s %s 40000 %d\r\nGET / HTTP/1.0\r\n\r\n", clientAddr(client), loopback, port); err != nil {
		return "", err
	}
	return podOf(http.ReadResponse(bufio.NewReader(conn), nil))
}
