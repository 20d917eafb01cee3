package drain

import (
	"testing"
	"time"
)

func TestEmpty(t *testing.T) {
	if never := (Load{State: "not-ready", IdleSeconds: -1}); !never.Empty(time.Minute) {
		t.Error("a pod that never became ready is not empty at a young replica")
	}
	unusedHere := Load{State: "draining", IdleSeconds: -1, KnownSeconds: 3600}
	for name, c := range map[string]struct {
		other       Load
		zero, quiet bool
	}{
		"unused everywhere":        {unusedHere, true, true},
		"idle sessions":            {Load{State: "draining", Cookies: 2, IdleSeconds: 61, KnownSeconds: 99}, false, true},
		"used lately":              {Load{State: "draining", Pins: 1, IdleSeconds: 5, KnownSeconds: 99}, false, false},
		"a connection":             {Load{State: "draining", Connections: 1, IdleSeconds: 99, KnownSeconds: 99}, false, false},
		"still ready at a replica": {Load{State: "ready", IdleSeconds: -1, KnownSeconds: 99}, false, false},
		"a replica just restarted": {Load{State: "draining", IdleSeconds: -1, KnownSeconds: 2}, true, false},
	} {
		if l := unusedHere.Merge(c.other); l.Empty(0) != c.zero || l.Empty(time.Minute) != c.quiet {
			t.Errorf("%s: %+v", name, l)
		}
	}
}
