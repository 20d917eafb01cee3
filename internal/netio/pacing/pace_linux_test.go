package pacing

import (
	"testing"
	"time"
)

func TestALoopNapsOnlyWhereClientsWouldNotNotice(t *testing.T) {
	for name, c := range map[string]struct {
		sockets      int
		answer       time.Duration
		accepts, nap bool
	}{
		"slow pods":                      {crowd, time.Millisecond, false, true},
		"few sockets":                    {crowd - 1, time.Millisecond, false, false},
		"quick pods":                     {crowd, 60 * time.Microsecond, false, false},
		"quick pods and new connections": {crowd, 60 * time.Microsecond, true, true},
	} {
		p := Pacer{window: 1}
		for range c.sockets {
			p.Note(new(uint32))
			if p.Answered(c.answer); c.accepts {
				p.Accepted()
			}
		}
		if p.endWindow(0); p.crowded != c.nap {
			t.Errorf("with %s, napping is %v", name, p.crowded)
		}
	}
}
