package control_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"limpet.dev/limpet/internal/api/control"
	"limpet.dev/limpet/test/process"
)

// twoReplicas share no store. Each has moved three rooms of its own off web-0, and the first also room a0 again.
func twoReplicas(t *testing.T) (rigs []*rig, both control.Replicas) {
	t.Parallel()
	for _, prefix := range []string{"a", "b"} {
		r := newRig(t, 0)
		r.route(ruleFor(policyOf(byQuery), web))
		for _, healths := range [][]health{{ready}, {gone, ready}} {
			r.list(web, healths...)
			for i := range 3 {
				r.reach(fmt.Sprint("/?room=", prefix, i))
			}
		}
		r.list(web, gone, ready, ready)
		rigs, both = append(rigs, r), append(both, r.Replicas...)
	}
	_, err := rigs[0].Move(t.Context(), control.Query{Pool: web, Value: "a0", To: "web-2"})
	process.Check(t, err)
	return rigs, both
}

func TestMovesAreFilteredAndPagedAcrossReplicas(t *testing.T) {
	_, both := twoReplicas(t)
	moves := func(q control.Query) control.Moves {
		t.Helper()
		page, err := both.Moves(t.Context(), q)
		process.Check(t, err)
		return page
	}
	all := moves(control.Query{}).Moves
	for want, queries := range map[int][]control.Query{
		7: {{}, {Pool: "web"}, {Pod: "web-1"}, {Since: time.Now().Add(-time.Hour)}, {Limit: 1}},
		6: {{Pod: "default/web-0"}, {Until: all[0].Time}},
		2: {{Value: "a0 "}, {Kind: control.KindDigest, Value: all[0].Key}, {Value: "http://meet.test/?room=a0"}, {Search: all[0].Key[:12]}},
		1: {{Cause: "operator"}, {Since: all[0].Time}},
		0: {{Cause: "rollout"}, {Value: "c0"}},
	} {
		for _, q := range queries {
			if got := moves(q).Total; got != want {
				t.Errorf("%+v selects %d moves, want %d", q, got, want)
			}
		}
	}
	var paged []control.Move
	for q := (control.Query{Limit: 2}); len(paged) == 0 || q.After != ""; {
		page := moves(q)
		paged, q.After = append(paged, page.Moves...), page.Next
	}
	if !slices.Equal(paged, all) || len(all) != 7 {
		t.Errorf("the pages have %v, and the list %v", paged, all)
	}
	for want, q := range map[string]control.Query{
		"want one of rollout": {Cause: "rolout"}, "the nearest is default/web": {Pool: "default/wbe"},
		"must be before": {Since: time.Now(), Until: time.Now().Add(-time.Hour)}, "the limit must be": {Limit: -1},
	} {
		_, err := both.Moves(t.Context(), q)
		mentions(t, fmt.Sprint(err), want)
	}
}

func TestAStoryNamesTheReplicaThatGaveNoAnswer(t *testing.T) {
	rigs, both := twoReplicas(t)
	story, err := both.Why(t.Context(), control.Query{Value: "a0"})
	process.Check(t, err)
	if story.TotalMoves != 2 || story.Locations.Locations[0].Pod != "default/web-2" || len(story.Unreachable) != 0 {
		t.Fatalf("got %+v", story)
	}
	mentions(t, story.Moves[0].Why, "from default/web-1 to default/web-2, because an operator asked for it")

	rigs[1].api.Close()
	story, err = both.Why(t.Context(), control.Query{Value: "a0"})
	if err != nil || story.TotalMoves != 2 || len(story.Unreachable) != 1 || "http://"+story.Unreachable[0].Replica != rigs[1].api.URL {
		t.Errorf("got %+v, %v", story, err)
	}
	if moves, err := both.Moves(t.Context(), control.Query{}); err != nil || moves.Total != 4 || len(moves.Unreachable) != 1 {
		t.Errorf("got %+v, %v", moves, err)
	}
	rigs[0].api.Close()
	_, err = both.Where(t.Context(), control.Query{Value: "a0"})
	mentions(t, fmt.Sprint(err), "cannot reach")
}

func TestPeriodsAreReadAsPeopleWriteThem(t *testing.T) {
	now := time.Date(2026, 3, 10, 3, 30, 0, 0, time.FixedZone("", 3600))
	for given, want := range map[[2]string]string{
		{"90m", "1h ago"}:                            "10 02:00 10 02:30",
		{"2d", "today"}:                              "08 03:30 10 00:00",
		{"03:00", "04:00"}:                           "10 03:00 10 04:00",
		{"23:00", "01:00"}:                           "09 23:00 10 01:00",
		{"Yesterday 3:00", "03:15"}:                  "09 03:00 09 03:15",
		{"2026-03-01", "2026-03-02 04:05"}:           "01 00:00 02 04:05",
		{"2026-03-01T03:00:00Z", "2026-03-02T04:05"}: "01 04:00 02 04:05",
	} {
		from, to, err := control.ParsePeriod(given[0], given[1], now)
		if got := from.In(now.Location()).Format("02 15:04 ") + to.Format("02 15:04"); err != nil || got != want {
			t.Errorf("%q: got %s, %v; want %s", given, got, err, want)
		}
	}
	for _, bad := range []string{"soon", "-1h", "25:00", "yesterday noon", "7"} {
		_, _, err := control.ParsePeriod(bad, "", now)
		mentions(t, fmt.Sprint(err), "--since")
	}
}

func FuzzParsePeriod(f *testing.F) {
	f.Add("yesterday 03:00", "03:30")
	f.Add("2d", "2026-12-30T03:00:00+01:00")
	f.Fuzz(func(t *testing.T, since, until string) {
		now := time.Unix(1800000000, 0).UTC()
		from, _, err := control.ParsePeriod(since, until, now)
		if err != nil || from.IsZero() {
			return
		}
		// Whatever was understood must get through a query's JSON.
		if text, err := from.MarshalJSON(); err == nil {
			if again, _, err := control.ParsePeriod(string(text[1:len(text)-1]), "", now); err != nil || !again.Equal(from) {
				t.Errorf("%q is %s, and that is %s, %v", since, text, again, err)
			}
		}
	})
}
