package drain

import (
	"testing"
	"time"

	"limpet.dev/limpet/affinity"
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

func TestAPodIsQuietOnceItsSessionsHaveEnded(t *testing.T) {
	room := affinity.Request{Key: affinity.ValueKey([]byte("room"))}
	replica := func(r affinity.Request, ends bool) Load {
		pool := affinity.NewPool("a/web", affinity.Options{})
		pool.Update([]affinity.Pod{{Name: "a/web-0", State: affinity.Draining}})
		c, err := pool.TryPick(r)
		if err != nil {
			t.Fatal(err)
		}
		hold := pool.Hold(r, c.Member, func() {})
		if ends {
			pool.EndLater(r, nil)
		}
		hold.Release()
		l := OfMember(c.Member)
		l.KnownSeconds = 3600
		return l
	}
	ended := replica(room, true)
	for name, c := range map[string]struct {
		other Load
		quiet bool
	}{
		"ended there too":            {ended, true},
		"no session there":           {replica(affinity.Request{Mode: affinity.Keyless}, false), true},
		"a live pin":                 {replica(room, false), false},
		"a pin that is unused there": {Load{State: "draining", Pins: 1, IdleSeconds: -1, KnownSeconds: 3600}, false},
		"a cookie":                   {replica(affinity.Request{Key: room.Key, Mode: affinity.Carried}, true), false},
		"a per-pod route":            {replica(affinity.Request{Mode: affinity.Direct}, false), false},
		"a key that has no pin":      {replica(affinity.Request{Key: room.Key, Mode: affinity.Learned}, false), false},
	} {
		if a, b := ended.Merge(c.other), c.other.Merge(ended); a.Empty(time.Minute) != c.quiet || b.Empty(time.Minute) != c.quiet {
			t.Errorf("%s: %+v and %+v", name, a, b)
		}
	}
}

func TestASessionWithTwoKeysCountsOnce(t *testing.T) {
	pool := affinity.NewPool("a/web", affinity.Options{})
	pool.Update([]affinity.Pod{{Name: "a/web-0", State: affinity.Draining}})
	first, second := affinity.ValueKey([]byte("1")), affinity.ValueKey([]byte("2"))
	pool.LearnFrom(t.Context(), affinity.Request{Mode: affinity.Keyless}, pool.Members()[0], first, second)
	load := func() Load {
		l := Of([]*affinity.Pool{pool}, "a/web-0")
		return l.Merge(l)
	}
	if l := load(); l.Sessions != 1 || l.Pins != 2 {
		t.Errorf("got %+v", l)
	}
	if pool.EndLater(affinity.Request{Key: first}, nil); load().Empty(0) {
		t.Error("a key still leads to the pod, which is taken for empty")
	}
}
