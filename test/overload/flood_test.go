//go:build lab && linux

package overload

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"limpet.dev/limpet/test/process"
)

// A flood is connections that send something once, and read nothing.
type flood struct {
	conns []*net.TCPConn
	fates []string
}

// What can become of a connection, besides an HTTP/1 answer.
const (
	waiting       = "waiting"
	dropped       = "closed"
	otherProtocol = "TLS or HTTP/2"
)

// open makes n connections, which end with the test.
func open(t *testing.T, addr string, n int, send string) *flood {
	return openFrom(t, netip.Addr{}, addr, n, send)
}

func openFrom(t *testing.T, from netip.Addr, addr string, n int, send string) *flood {
	f := &flood{make([]*net.TCPConn, n), slices.Repeat([]string{waiting}, n)}
	t.Cleanup(func() {
		for _, conn := range f.conns {
			if conn != nil {
				_ = conn.SetLinger(0) // leaves no port in TIME_WAIT
				_ = conn.Close()
			}
		}
	})
	dialer := net.Dialer{Timeout: process.Patience}
	if from.IsValid() {
		dialer.LocalAddr = &net.TCPAddr{IP: from.AsSlice()}
	}
	each(t, n, func(i int) error {
		conn, err := dialer.Dial("tcp", addr)
		if err != nil {
			if f.fates[i] = dropped; errors.Is(err, syscall.ECONNRESET) {
				return nil
			}
			return err
		}
		f.conns[i] = conn.(*net.TCPConn)
		_ = conn.SetWriteDeadline(time.Now().Add(process.Patience))
		_, _ = io.WriteString(conn, send) // the door may have closed it
		return nil
	})
	return f
}

// each calls step for 0 to n-1, from a few goroutines, each of which stops at its first error.
func each(t *testing.T, n int, step func(i int) error) {
	const senders = 8
	var sending sync.WaitGroup
	for first := range senders {
		sending.Go(func() {
			for i := first; i < n; i += senders {
				if err := step(i); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	sending.Wait()
}

// tally counts the connections by their fate so far. An answer is given as its status and Limpet-Error.
func (f *flood) tally() map[string]int {
	counts, buf := map[string]int{}, make([]byte, 1024)
	for i, conn := range f.conns {
		if f.fates[i] == waiting {
			f.fates[i] = peek(conn, buf)
		}
		counts[f.fates[i]]++
	}
	return counts
}

func peek(conn *net.TCPConn, buf []byte) string {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err.Error()
	}
	var n int
	_ = raw.Control(func(fd uintptr) { n, _, err = syscall.Recvfrom(int(fd), buf, syscall.MSG_PEEK|syscall.MSG_DONTWAIT) })
	switch {
	case errors.Is(err, syscall.EAGAIN):
		return waiting
	case n <= 0:
		return dropped
	case !bytes.HasPrefix(buf[:n], []byte("HTTP/")):
		return otherProtocol
	}
	response, err := http.ReadResponse(bufio.NewReaderSize(bytes.NewReader(buf[:n]), n), nil) //nolint:bodyclose // in memory
	if err != nil {
		return err.Error()
	}
	return strings.TrimSpace(fmt.Sprint(response.StatusCode, " ", response.Header.Get("Limpet-Error")))
}

// settle waits until at most limit connections have heard nothing, and wants one of the fates for the rest.
func (f *flood) settle(t *testing.T, limit int, fates ...string) (counts map[string]int) {
	t.Helper()
	process.Eventually(t, fmt.Sprint("all but ", limit, " connections to be answered or closed"), func() bool {
		counts = f.tally()
		return counts[waiting] <= limit
	})
	t.Log(counts)
	for fate, n := range counts {
		if fate != waiting && !slices.Contains(fates, fate) {
			t.Errorf("%d connections got %q; want one of %q", n, fate, fates)
		}
	}
	return counts
}

// newSessions starts about n sessions in each pool: half by new keys, half by requests without a cookie.
func (g *gateway) newSessions(t *testing.T, pools []string, round, n int) {
	const connections, pipelined = 16, 25
	var sending sync.WaitGroup
	for _, pool := range pools {
		for id := range connections {
			sending.Go(func() {
				c, err := dial(g.http)
				if err != nil {
					t.Error(err)
					return
				}
				defer c.Close()
				_ = c.SetDeadline(time.Now().Add(process.Patience))
				for i := 0; i < n/connections && err == nil; i += 2 * pipelined {
					var batch []byte
					for j := range pipelined {
						batch = append(batch, request(pool, "/plain", fmt.Sprintf("X-Key: %d-%d-%d\r\n", round, id, i+j))...)
						batch = append(batch, request(pool, "/plain", "")...)
					}
					if _, err = c.Write(batch); err == nil {
						err = c.readEmpty(2 * pipelined)
					}
				}
				if err != nil {
					t.Errorf("a new session of %s: %v", pool, err)
				}
			})
		}
	}
	sending.Wait()
}

// readEmpty reads n responses with the status 204, more cheaply than net/http.
func (c *client) readEmpty(n int) error {
	for n > 0 {
		line, err := c.in.ReadSlice('\n')
		switch {
		case err != nil:
			return err
		case len(line) == len("\r\n"):
			n--
		case bytes.HasPrefix(line, []byte("HTTP/")) && !bytes.HasPrefix(line, []byte("HTTP/1.1 204")):
			return fmt.Errorf("got %q", line)
		}
	}
	return nil
}
