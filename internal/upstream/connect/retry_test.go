package connect

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/test/process"
)

var loopback = netip.MustParseAddr("127.0.0.1")

// A rig is a room pinned to web-0, which has the ports a and b, with web-1 to move to.
type rig struct {
	*affinity.Pool
	sockets map[string]net.Listener // by pod and port, as in web-0a
	room    affinity.Request
}

func newRig(t *testing.T) *rig {
	r := &rig{Pool: affinity.NewPool("web", affinity.Options{}), sockets: map[string]net.Listener{}, room: affinity.Request{Key: affinity.ValueKey([]byte("7"))}}
	var pods []affinity.Pod
	for _, name := range []string{"web-0", "web-1"} {
		e := affinity.Endpoint{Addr: loopback}
		for _, port := range []string{"a", "b"} {
			l, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = l.Close() })
			r.sockets[name+port] = l
			e.Ports = append(e.Ports, affinity.Port{Name: port, Number: uint16(l.Addr().(*net.TCPAddr).Port)})
		}
		pods = append(pods, affinity.Pod{Name: name, State: affinity.Ready, Endpoints: []affinity.Endpoint{e}})
	}
	r.Update(pods[:1])
	if _, err := r.TryPick(r.room); err != nil {
		t.Fatal(err)
	}
	r.Update(pods)
	return r
}

func (r *rig) close(sockets ...string) {
	for _, name := range sockets {
		_ = r.sockets[name].Close()
	}
}

func (r *rig) dial(t *testing.T, request affinity.Request) (string, error) {
	c, err := r.Pick(t.Context(), request)
	process.Check(t, err)
	conn, c, err := (&Retry{Pool: r.Pool, Port: "a", Request: request}).Dial(t.Context(), c, time.Minute)
	if err != nil {
		return "", err
	}
	return c.Member.Name(), conn.Close()
}

func (r *rig) expectPin(t *testing.T, want string) {
	t.Helper()
	if pin, _ := r.Lookup(r.room.Key); pin.Pod != want {
		t.Errorf("the room is on %s, want %s", pin.Pod, want)
	}
}

func TestOneRefusedDialMovesNothing(t *testing.T) {
	r := newRig(t)
	first, _ := r.TryPick(r.room)
	retry := Retry{Pool: r.Pool, Port: "a", Request: r.room}
	if next, err := retry.Next(t.Context(), first, syscall.ECONNREFUSED); err != nil || next.Member != first.Member {
		t.Errorf("got %v, %v", next, err)
	}
	if _, err := retry.Next(t.Context(), first, syscall.EMFILE); !errors.Is(err, syscall.EMFILE) {
		t.Errorf("our own lack of descriptors gave %v", err)
	}
	r.expectPin(t, "web-0")
}

func TestOneDeadPortMovesNoRoom(t *testing.T) {
	r := newRig(t)
	r.close("web-0a")
	if pod, err := r.dial(t, r.room); err == nil {
		t.Errorf("reached %s", pod)
	}
	r.expectPin(t, "web-0")
}

func TestADeadPodIsLeftAsOnFailureSays(t *testing.T) {
	for _, c := range []struct {
		rule affinity.OnFailure
		wait time.Duration
		pod  string
		err  error
	}{
		{affinity.MoveOnFailure, 0, "web-1", nil},
		{affinity.WaitOnFailure, 700 * time.Millisecond, "web-1", nil},
		{affinity.FailOnFailure, 0, "web-0", affinity.ErrUnavailable},
	} {
		r, started := newRig(t), time.Now()
		r.close("web-0a", "web-0b")
		r.room.OnFailure, r.room.Wait = c.rule, c.wait
		if _, err := r.dial(t, r.room); !errors.Is(err, c.err) || time.Since(started) < c.wait {
			t.Errorf("rule %d: %v after %s", c.rule, err, time.Since(started))
		}
		r.expectPin(t, c.pod)
	}
}

func TestANewSessionPassesOverADeadPodWhateverOnFailureSays(t *testing.T) {
	for _, mode := range []affinity.Mode{affinity.Keyless, affinity.Carried, affinity.Pinned} {
		r := newRig(t)
		r.close("web-0a")
		for i := range 6 {
			request := affinity.Request{Key: affinity.ValueKey(fmt.Append(nil, "new-", i)), Mode: mode, OnFailure: affinity.FailOnFailure}
			if pod, err := r.dial(t, request); pod != "web-1" {
				t.Errorf("mode %d: got %q, %v", mode, pod, err)
			}
		}
		r.expectPin(t, "web-0")
	}
}

func TestWithEveryPodDeadNothingMoves(t *testing.T) {
	r := newRig(t)
	r.close("web-0a", "web-0b", "web-1a", "web-1b")
	for _, request := range []affinity.Request{{Mode: affinity.Keyless}, r.room} {
		if _, err := r.dial(t, request); !errors.As(err, new(*net.OpError)) {
			t.Errorf("got %v", err)
		}
	}
	r.expectPin(t, "web-0")
}

func TestOneTimeoutMakesNewSessionsPassOverAPod(t *testing.T) {
	r := newRig(t)
	retry := Retry{Pool: r.Pool, Port: "a", Request: affinity.Request{Mode: affinity.Keyless}}
	first, _ := r.TryPick(retry.Request)
	if next, err := retry.Next(t.Context(), first, os.ErrDeadlineExceeded); err != nil || next.Member == first.Member || !first.Member.Suspected() {
		t.Errorf("got %v, %v", next, err)
	}
}
