package stream

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"golang.org/x/sync/errgroup"
)

func noise(seed byte, size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

func TestHalfCloseIsPassedToThePod(t *testing.T) {
	eachEngine(t, Options{}, func(r *rig) {
		r.serve(r.pod("counter", func(conn *net.TCPConn) {
			n, _ := io.Copy(io.Discard, conn)
			fmt.Fprint(conn, n)
		}))
		total := 0
		for _, size := range []int{0, 1, 16<<10 - 1, 16 << 10, 16<<10 + 1, 3 << 20} {
			conn := r.connect(tcp, 0).(*net.TCPConn)
			_, err := conn.Write(make([]byte, size))
			r.check(err)
			r.check(conn.CloseWrite())
			if got, err := io.ReadAll(conn); err != nil || string(got) != fmt.Sprint(size) {
				r.Errorf("of %d bytes the pod counted %q: %v", size, got, err)
			}
			total += size
		}
		r.wantOpen(tcp, 0)
		if got := testutil.ToFloat64(r.ledger.bytes.WithLabelValues("ns/app", "tcp", "received")); got != float64(total) {
			r.Errorf("%v bytes are counted, want %d", got, total)
		}
	})
}

func TestHalfCloseIsPassedToTheClient(t *testing.T) {
	eachEngine(t, Options{}, func(r *rig) {
		heard := make(chan []byte, 1)
		r.serve(r.pod("greeter", func(conn *net.TCPConn) {
			_, _ = io.WriteString(conn, "greeting")
			_ = conn.CloseWrite()
			got, _ := io.ReadAll(conn)
			heard <- got
		}))
		conn := r.connect(tcp, 0)
		if got, err := io.ReadAll(conn); err != nil || string(got) != "greeting" {
			r.Fatalf("got %q, %v", got, err)
		}
		_, _ = io.WriteString(conn, "farewell")
		r.check(conn.Close())
		if got := <-heard; string(got) != "farewell" {
			r.Errorf("the pod heard %q", got)
		}
	})
}

func TestBytesSurviveEveryPace(t *testing.T) { eachEngine(t, Options{}, mirrorAtEveryPace) }

func mirrorAtEveryPace(r *rig) {
	r.serve(r.pod("mirror", func(conn *net.TCPConn) { _, _ = io.Copy(conn, conn) }))
	var group errgroup.Group
	for seed := range byte(8) {
		conn, want := r.connect(tcp, 0).(*net.TCPConn), noise(seed, 6<<20)
		group.Go(func() error {
			sizes := rand.New(rand.NewPCG(uint64(seed), 0))
			for left := want; len(left) > 0; {
				n, err := conn.Write(left[:min(len(left), 1+sizes.IntN(1<<(4+sizes.IntN(17))))])
				if left = left[n:]; err != nil {
					return err
				}
			}
			return conn.CloseWrite()
		})
		group.Go(func() error {
			var got bytes.Buffer
			_, err := io.CopyBuffer(struct{ io.Writer }{&got}, struct{ io.Reader }{conn}, make([]byte, 512<<seed))
			if err == nil && !bytes.Equal(got.Bytes(), want) {
				err = fmt.Errorf("connection %d: the %d bytes that came back differ", seed, got.Len())
			}
			return err
		})
	}
	r.check(group.Wait())
	r.wantOpen(tcp, 0)
}

func TestAResetIsNotPassedOnAsACleanEnd(t *testing.T) {
	eachEngine(t, Options{}, func(r *rig) {
		r.serve(r.pod("crasher", func(conn *net.TCPConn) {
			_, _ = conn.Read(make([]byte, 1))
			_, _ = io.WriteString(conn, "half an ans")
			_ = conn.SetLinger(0)
		}))
		for range 20 {
			conn := r.connect(tcp, 0)
			_, _ = io.WriteString(conn, "?")
			if got, err := io.ReadAll(conn); err == nil || err.(net.Error).Timeout() {
				r.Fatalf("got %q and %v, want a reset", got, err)
			}
		}
		r.wantOpen(tcp, 0)
	})
}

func TestReadersThatStallHoldUpNoOther(t *testing.T) {
	eachEngine(t, Options{}, func(r *rig) {
		data := noise(1, 8<<20)
		r.serve(r.pod("source", func(conn *net.TCPConn) { _, _ = conn.Write(data) }))
		var stalled []net.Conn
		for i := range 10 {
			stalled = append(stalled, r.connect(tcp, 0))
			_, err := stalled[i].Read(make([]byte, 1))
			r.check(err)
		}
		for _, conn := range stalled[1:] { // their bytes must not turn up in another connection
			if got, err := io.ReadAll(r.connect(tcp, 0)); err != nil || !bytes.Equal(got, data) {
				r.Fatalf("%d bytes beside stalled readers: %v", len(got), err)
			}
			reset(conn)
		}
		if got, err := io.ReadAll(stalled[0]); err != nil || !bytes.Equal(got, data[1:]) {
			r.Errorf("a reader that went on got %d bytes: %v", len(got), err)
		}
	})
}
