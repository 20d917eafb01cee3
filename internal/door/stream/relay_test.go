package stream

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"golang.org/x/sync/errgroup"

	"limpet.dev/limpet/test/process"
)

func noise(seed byte, size int) []byte {
	b := make([]byte, size)
	// A block of a prime size is repeated: under the race detector, random bytes are slow.
	for n, _ := rand.NewChaCha8([32]byte{seed}).Read(b[:min(size, 100_003)]); n < size; {
		n += copy(b[n:], b[:n])
	}
	return b
}

// readExactly requires want and then the end, in reads of that size.
func readExactly(conn net.Conn, want []byte, size int) error {
	for buf := make([]byte, size); ; {
		n, err := conn.Read(buf)
		if !bytes.HasPrefix(want, buf[:n]) {
			return fmt.Errorf("wrong bytes, %d before the end", len(want))
		}
		if want = want[n:]; errors.Is(err, io.EOF) && len(want) == 0 {
			return nil
		} else if err != nil {
			return fmt.Errorf("%d bytes before the end: %w", len(want), err)
		}
	}
}

func TestHalfCloseIsPassedToThePod(t *testing.T) {
	eachEngine(t, Options{}, func(r *rig) {
		r.serve(r.pod("counter", func(conn *net.TCPConn) {
			n, _ := io.Copy(io.Discard, conn)
			fmt.Fprint(conn, n)
		}))
		total := 0
		for _, size := range []int{0, 1, 16<<10 - 1, 16 << 10, 16<<10 + 1, 3 << 20, 12 << 20} {
			conn := r.connect(tcp, 0).(*net.TCPConn)
			_, err := conn.Write(make([]byte, size))
			process.Check(r, err)
			process.Check(r, conn.CloseWrite())
			if got, err := io.ReadAll(conn); err != nil || string(got) != fmt.Sprint(size) {
				r.Errorf("of %d bytes the pod counted %q: %v", size, got, err)
			}
			total += size
		}
		r.wantOpen(tcp, 0)
		if got := testutil.ToFloat64(r.meters.bytes.WithLabelValues("ns/app", "tcp", "received")); got != float64(total) {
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
		process.Check(r, conn.Close())
		if got := <-heard; string(got) != "farewell" {
			r.Errorf("the pod heard %q", got)
		}
	})
}

func TestBytesSurviveEveryPace(t *testing.T) { eachEngine(t, Options{}, mirrorAtEveryPace) }

func mirrorAtEveryPace(r *rig) {
	r.serve(r.pod("mirror", func(conn *net.TCPConn) { _, _ = io.Copy(conn, conn) }))
	var group errgroup.Group
	for seed := range byte(4) {
		conn, want := r.connect(tcp, 0).(*net.TCPConn), noise(seed, 5<<20)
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
			return readExactly(conn, want, 2048<<(2*seed))
		})
	}
	process.Check(r, group.Wait())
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
			if got, err := io.ReadAll(conn); err == nil || os.IsTimeout(err) {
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
		for i := range 5 {
			stalled = append(stalled, r.connect(tcp, 0))
			_, err := stalled[i].Read(make([]byte, 1))
			process.Check(r, err)
		}
		for _, conn := range stalled[1:] { // their bytes must not turn up in another connection
			process.Check(r, readExactly(r.connect(tcp, 0), data, 64<<10))
			_, _ = conn.(*net.TCPConn).SetLinger(0), conn.Close()
		}
		process.Check(r, readExactly(stalled[0], data[1:], 64<<10))
	})
}
