package eventloop

import (
	"net"
	"slices"
	"testing"
	"time"
)

type namedOwner struct {
	name   string
	events chan string
}

func (o namedOwner) Abandon() {
	o.events <- o.name
	panic("and another")
}

func (namedOwner) Delivering() {}

func TestAPanicAbandonsWhomTheLoopWorkedFor(t *testing.T) {
	everyPoller(t, 1<<20, func(t *testing.T, l *Loop) {
		events := make(chan string, 10)
		near, far := net.Pipe()
		defer far.Close()
		l.Post(func() { l.WorkFor(namedOwner{"innocent", events}) })
		l.Post(func() { panic("nobody's") })
		l.Post(func() { l.WorkFor(namedOwner{"post", events}); panic("bug") })
		l.Post(func() {
			s, _ := l.Adopt(&Conn{Conn: near}, nil)
			s.Own(namedOwner{"handler", events})
			s.Handle(func() { panic("bug") })
			s.Notify()
			timer := new(Timer)
			timer.Init(l, func() { l.WorkFor(namedOwner{"timer", events}); panic("bug") })
			timer.Set(l.Now())
		})
		_ = far.SetDeadline(time.Now().Add(time.Minute))
		if _, err := far.Read(make([]byte, 1)); err == nil || err.Error() != "EOF" {
			t.Fatalf("a socket whose handler always panics stays open: %v", err)
		}
		got := []string{<-events, <-events, <-events, <-events}
		if want := []string{"post", "handler", "timer", "handler"}; !slices.Equal(got, want) {
			t.Errorf("abandoned %v, want %v", got, want)
		}
	})
}
