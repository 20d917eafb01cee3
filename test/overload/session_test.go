//go:build lab && linux

package overload

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/test/process"
)

// A client makes requests over one connection, and never retries.
type client struct {
	net.Conn
	in *bufio.Reader
}

func dial(addr string) (*client, error) {
	conn, err := net.DialTimeout("tcp", addr, process.Patience)
	if err != nil {
		return nil, err
	}
	return &client{conn, bufio.NewReader(conn)}, nil
}

func request(pool, path, fields string) string {
	return "GET " + path + " HTTP/1.1\r\nHost: " + pool + ".test\r\n" + fields + "\r\n"
}

func (c *client) get(pool, fields string) (http.Header, error) {
	_ = c.SetDeadline(time.Now().Add(process.Patience))
	if _, err := io.WriteString(c, request(pool, "/", fields)); err != nil {
		return nil, err
	}
	response, err := http.ReadResponse(c.in, nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", response.Status, body)
	}
	return response.Header, err
}

// visit makes one request as a newcomer.
func visit(addr, pool string) error {
	c, err := dial(addr)
	if err != nil {
		return err
	}
	defer c.Close()
	_, err = c.get(pool, "")
	return err
}

// A session is a cookie or a key, and the pod that it must keep.
type session struct{ pool, fields, pod string }

// newSession uses the key twice. Without one it takes a cookie.
func newSession(t *testing.T, c *client, pool, key string) session {
	s := session{pool: pool}
	if key != "" {
		s.fields = "X-Key: " + key + "\r\n"
	}
	header, err := c.get(pool, s.fields)
	process.Check(t, err)
	if s.pod = header.Get(echo.Header); key == "" {
		cookie, _, _ := strings.Cut(header.Get("Set-Cookie"), ";")
		s.fields = "Cookie: " + cookie + "\r\n"
	}
	process.Check(t, s.resume(c))
	return s
}

var errMoved = errors.New("the session moved")

func (s session) resume(c *client) error {
	header, err := c.get(s.pool, s.fields)
	if pod := header.Get(echo.Header); err == nil && pod != s.pod {
		return fmt.Errorf("%w from %s to %s", errMoved, s.pod, pod)
	}
	return err
}

// keepBusy holds a session of each kind in the pool until the test ends. One error fails the test.
func (g *gateway) keepBusy(t *testing.T, pool string) {
	const pause = 50 * time.Millisecond
	for kind, key := range map[string]string{"cookie": "", "key": "busy"} {
		c, err := dial(g.http)
		process.Check(t, err)
		t.Cleanup(func() { _ = c.Close() })
		used := time.Now()
		s := newSession(t, c, pool, key)
		repeat(t, pool+"'s "+kind+" session", pause, func() error {
			began := time.Now()
			err := s.resume(c)
			// A full door may close a connection that has been idle for a second, as a
			// starved test's can be. Its client then waits for room, as any newcomer does.
			for closed(err) && time.Since(used) > time.Second && t.Context().Err() == nil {
				time.Sleep(pause)
				next, dialErr := dial(g.http)
				if dialErr != nil {
					return dialErr
				}
				_ = c.Close()
				c, began = next, time.Now()
				err = s.resume(c)
			}
			used = began
			return err
		})
	}

	ws, response, err := websocket.Dial(t.Context(), "ws://"+g.http, &websocket.DialOptions{Host: pool + ".test", HTTPClient: &http.Client{Transport: &http.Transport{}}}) //nolint:bodyclose // the library owns it
	process.Check(t, err)
	t.Cleanup(func() { _ = ws.CloseNow() })
	repeat(t, pool+"'s WebSocket", pause, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), process.Patience)
		defer cancel()
		if err := ws.Write(ctx, websocket.MessageText, nil); err != nil {
			return err
		}
		_, pod, err := ws.Read(ctx)
		if err == nil && string(pod) != response.Header.Get(echo.Header) {
			return errMoved
		}
		return err
	})

	c, err := dial(streamAddr(streamPort[pool]))
	process.Check(t, err)
	t.Cleanup(func() { _ = c.Close() })
	s := newSession(t, c, pool, "unread")
	repeat(t, pool+"'s stream connection", pause, func() error { return s.resume(c) })
	keepFlowing(t, pool)
	g.keepResolving(t, pool)
}

// closed reports whether the door ended the connection, or had no room for it.
func closed(err error) bool {
	_, broken := errors.AsType[*net.OpError](err)
	return broken || errors.Is(err, io.ErrUnexpectedEOF) || err != nil && strings.Contains(err.Error(), "too many connections")
}
