package eventloop

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"limpet.dev/limpet/test/process"
)

func TestABatchGivesEachOperationItsOwnResult(t *testing.T) {
	b := newAIO()
	if b == nil {
		t.Skip("this system forbids AIO")
	}
	defer b.close()
	buffers := make([][]byte, maxBatch)
	var want []int32
	for i := range buffers {
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|socketFlags, 0)
		process.Check(t, err)
		defer closeFD(pair[0])
		defer closeFD(pair[1])
		buffers[i] = make([]byte, 1+i)
		op, result := uint16(aioRead), int32(1+i)
		switch i % 5 {
		case 0:
			_, err = unix.Write(pair[1], bytes.Repeat([]byte{'x'}, 1+i))
		case 1:
			result = -int32(unix.EAGAIN)
		case 2:
			result, err = 0, unix.Shutdown(pair[1], unix.SHUT_WR)
		case 3:
			op = aioWrite
		case 4:
			op, result, err = aioWrite, -int32(unix.EPIPE), unix.Shutdown(pair[1], unix.SHUT_RD)
		}
		process.Check(t, err)
		b.add(op, pair[0], buffers[i])
		want = append(want, result)
	}
	got := make([]int32, maxBatch)
	if b.submit(got); !slices.Equal(got, want) || string(buffers[5]) != "xxxxxx" {
		t.Errorf("got %v and %q, want %v", got, buffers[5], want)
	}
}

func TestBatchesKeepEachConnectionsBytesInOrder(t *testing.T) {
	l := startLoop(t, 1<<20)
	var tunnels []*tunnel
	for range aioDepth + 6 {
		tunnels = append(tunnels, newTunnel(t, l))
	}
	text := func(i, round int) []byte {
		return bytes.Repeat(fmt.Appendf(nil, "%d.%d ", i, round), 1+round*round*100)
	}
	for round := range 5 {
		l.Do(func() { // so that the loop finds them all at once
			for i, n := range tunnels {
				if _, err := n.client.Write(text(i, round)); err != nil {
					t.Error(err)
				}
			}
		})
		var readers sync.WaitGroup
		for i, n := range tunnels {
			readers.Go(func() {
				want := text(i, round)
				got := make([]byte, len(want))
				if _, err := io.ReadFull(n.pod, got); err != nil || !bytes.Equal(got, want) {
					t.Errorf("got %.30q and %v, want %.30q", got, err, want)
				}
			})
		}
		readers.Wait()
	}
	l.Do(func() {
		if a := l.poller.(*epoll).aio; a != nil && a.requests[aioDepth].len == 0 {
			t.Error("no batch had all the connections")
		}
	})
}

func TestAWholeBatchOfReadsMakesNoGarbage(t *testing.T) {
	var pool buffers
	var lent [maxBatch][]byte
	allocations := testing.AllocsPerRun(3, func() {
		for i := range lent {
			lent[i] = pool.get(smallRead)
		}
		for _, b := range lent {
			pool.put(b)
		}
	})
	if allocations > 0 {
		t.Errorf("%v allocations for each batch, want none", allocations)
	}
}
