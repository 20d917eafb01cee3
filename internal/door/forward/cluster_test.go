package forward

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/test/process"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A fakeCluster's pods answer each line with their name and the line. Like a
// tunnel, it takes the bytes for a closed port and only then refuses.
type fakeCluster struct {
	t      *testing.T
	door   *Door
	update func([]Pod)
	ready  chan struct{}

	mu     sync.Mutex
	pods   []Pod
	closed map[string]bool  // by "pod:port"
	broken map[string]error // the way to a pod
	output strings.Builder
}

var twoPorts = []Port{{Name: "db"}, {Name: "metrics"}}

const dbPort, metricsPort = 1, 2

func fakePod(name string, state affinity.State) Pod {
	ports := []affinity.Port{{Name: "db", Number: dbPort}, {Name: "metrics", Number: metricsPort}}
	return Pod{
		Pod:    affinity.Pod{Name: name, State: state, Endpoints: []affinity.Endpoint{{Ports: ports}}},
		Status: state.String(), Hosts: []string{name + ".svc"},
	}
}

func readyPods(names ...string) []Pod {
	var pods []Pod
	for _, name := range names {
		pods = append(pods, fakePod(name, affinity.Ready))
	}
	return pods
}

func start(t *testing.T, opts Options, pods ...Pod) *fakeCluster {
	t.Helper()
	c := &fakeCluster{t: t, pods: pods, ready: make(chan struct{}), closed: map[string]bool{}, broken: map[string]error{}}
	opts.Targets = []Target{{Name: "service/db", ID: t.Name(), Ports: twoPorts, Source: c}}
	opts.Dialer, opts.Out, opts.Err = c, c, c
	var err error
	if c.door, err = Start(t.Context(), opts); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if c.door.Close(); t.Failed() {
			t.Logf("the door printed:\n%s", c.printed())
		}
	})
	return c
}

func (c *fakeCluster) Watch(ctx context.Context, update func([]Pod), _ func(string)) {
	c.update = update
	update(c.pods)
	close(c.ready)
	<-ctx.Done()
}

func (c *fakeCluster) Refresh() {}

func (c *fakeCluster) WhyEmpty() string { return "there is none" }

func (c *fakeCluster) set(pods ...Pod) {
	<-c.ready
	c.update(pods)
}

func (c *fakeCluster) locked(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

func (c *fakeCluster) setClosed(pod string, port int, closed bool) {
	c.locked(func() { c.closed[fmt.Sprint(pod, ":", port)] = closed })
}

func (c *fakeCluster) Write(p []byte) (n int, err error) {
	c.locked(func() { n, err = c.output.Write(p) })
	return n, err
}

func (c *fakeCluster) printed() (text string) {
	c.locked(func() { text = c.output.String() })
	return text
}

func (c *fakeCluster) waitFor(text string) {
	c.t.Helper()
	process.Eventually(c.t, "the line "+text, func() bool { return strings.Contains(c.printed(), text) })
}

func (c *fakeCluster) Reach(_ context.Context, m *affinity.Member) (err error) {
	c.locked(func() { err = c.broken[m.Name()] })
	return err
}

func (c *fakeCluster) Prepare(context.Context, *affinity.Member, int) {}

type refusal struct{}

func (refusal) Error() string { return "connection refused" }
func (refusal) Refused() bool { return true }

type fakeConn struct {
	net.Conn
	refuses bool
}

func (f fakeConn) CloseWrite() error { return f.Close() }

func (f fakeConn) Read(p []byte) (int, error) {
	n, err := f.Conn.Read(p)
	if f.refuses && errors.Is(err, io.EOF) {
		err = refusal{}
	}
	return n, err
}

func (c *fakeCluster) Dial(ctx context.Context, m *affinity.Member, port uint16) (Conn, error) {
	if err := c.Reach(ctx, m); err != nil {
		return nil, err
	}
	near, far := net.Pipe()
	conn := fakeConn{Conn: near}
	c.locked(func() { conn.refuses = c.closed[fmt.Sprint(m.Name(), ":", port)] })
	go func() {
		defer far.Close()
		if conn.refuses {
			_ = far.SetDeadline(time.Now().Add(time.Millisecond))
			_, _ = far.Read(make([]byte, 3))
			return
		}
		for lines := bufio.NewScanner(far); lines.Scan(); {
			fmt.Fprintln(far, m.Name(), lines.Text())
		}
	}()
	return conn, nil
}

type client struct {
	net.Conn
	t *testing.T
}

// send opens a connection and writes a line, whose answer is still to be read.
func (c *fakeCluster) send(addr string) client {
	c.t.Helper()
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	fmt.Fprintln(conn, "hello")
	return client{conn, c.t}
}

func (c *fakeCluster) sendTo(port int) client { return c.send(c.door.Addr(0, port-1).String()) }

// answer returns the pod that got the line whole, and once, or "" after a reset.
func (c client) answer() string {
	c.t.Helper()
	line, err := bufio.NewReader(c).ReadString('\n')
	if errors.Is(err, io.EOF) || isTimeout(err) || err == nil && !strings.HasSuffix(line, " hello\n") {
		c.t.Fatalf("read %q, %v", line, err)
	}
	return strings.TrimSuffix(line, " hello\n")
}

func isTimeout(err error) bool {
	var timeout net.Error
	return errors.As(err, &timeout) && timeout.Timeout()
}

// ask makes one whole connection.
func (c *fakeCluster) ask(port int) string {
	c.t.Helper()
	conn := c.sendTo(port)
	defer conn.Close()
	return conn.answer()
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
