package churn

import (
	"testing"
	"time"
)

func TestCheckerTellsFaultsFromTheirExcuses(t *testing.T) {
	at := func(second int) time.Time { return time.Unix(int64(second), 0) }
	saw := func(from, to int, pod string) sight {
		return sight{since: at(from), start: at(from), end: at(to), replica: "replica-0", pod: pod}
	}
	killed := kills{"dead": {{at(10), at(11)}}, "next": {{at(20), at(21)}}}
	replicas := kills{"replica-0": {{at(50), at(51)}}, "replica-1": {{at(30), at(31)}}}
	for name, c := range map[string]struct {
		sights               []sight
		moved, split, failed int
	}{
		"steady":                      {sights: []sight{saw(1, 2, "a"), saw(3, 4, "a")}},
		"moved":                       {sights: []sight{saw(1, 2, "a"), saw(3, 4, "b")}, moved: 1},
		"moved too early":             {sights: []sight{saw(1, 2, "dead"), saw(3, 4, "b")}, moved: 1},
		"moved off a killed pod":      {sights: []sight{saw(1, 2, "dead"), saw(12, 13, "b")}},
		"moved twice":                 {sights: []sight{saw(1, 2, "dead"), saw(12, 13, "b"), saw(14, 15, "c")}, moved: 1},
		"two pods at once":            {sights: []sight{saw(1, 3, "a"), saw(2, 4, "b")}, split: 1},
		"back and forth":              {sights: []sight{saw(1, 2, "a"), saw(3, 4, "b"), saw(5, 6, "a")}, moved: 1, split: 1},
		"failed":                      {sights: []sight{saw(1, 2, "a"), saw(10, 11, "")}, failed: 1},
		"failed with its pod":         {sights: []sight{saw(1, 2, "dead"), saw(9, 12, "")}},
		"failed after its pod":        {sights: []sight{saw(1, 2, "dead"), saw(12, 13, "")}, failed: 1},
		"failed with its next pod":    {sights: []sight{saw(1, 2, "dead"), saw(19, 22, "")}},
		"failed with another replica": {sights: []sight{saw(1, 2, "dead"), saw(29, 32, "")}, failed: 1},
		"failed with its replica":     {sights: []sight{saw(49, 52, "")}},
	} {
		var v Verdict
		if v.check(name, c.sights, killed, replicas); len(v.Moved) != c.moved || len(v.Split) != c.split || len(v.Failed) != c.failed {
			t.Errorf("%s: %s", name, v)
		}
	}
}
