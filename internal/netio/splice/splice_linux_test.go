package splice

import (
	"testing"

	"golang.org/x/sys/unix"

	"limpet.dev/limpet/test/process"
)

func TestAPipeIsLentOnceAndNeverWithAnothersBytes(t *testing.T) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	process.Check(t, err)
	pool := NewPool(perDoor)
	t.Cleanup(func() { pool.Close(); _, _ = unix.Close(fds[0]), unix.Close(fds[1]) })
	filled := func(text string) *Pipe {
		p := pool.Get()
		if p == nil {
			t.Skip("the kernel allows this user no more large pipes")
		}
		_, err := unix.Write(fds[0], []byte(text))
		process.Check(t, err)
		if n, errno := p.Fill(fds[1], Size); n != len(text) {
			t.Fatalf("took %d bytes of %q: %v", n, text, errno)
		}
		return p
	}
	abandoned := filled("secret")
	if pool.Get() != nil {
		t.Error("a pool of one pipe lent two")
	}
	if abandoned.Release(); pool.unopened != 1 {
		t.Fatal("the pipe's place was lost")
	}
	p, got := filled("public"), make([]byte, 64)
	sent, errno := p.Drain(fds[1])
	if n, _ := unix.Read(fds[0], got); errno != 0 || sent != n || string(got[:sent]) != "public" {
		t.Errorf("%d bytes were sent, and %q arrived: %v", sent, got, errno)
	}
	if p.Release(); pool.Get() != p {
		t.Error("an empty pipe was not lent again")
	}
	p.Release()
}
