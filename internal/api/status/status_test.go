package status

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"net/url"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"limpet.dev/limpet/affinity"
)

const epoch = 1_800_000_000

func TestATrackStaysBoundedAndKeepsItsShape(t *testing.T) {
	const seconds, limit = 24 * 3600, 256
	random := rand.New(rand.NewPCG(1, 2))
	var tr track
	for at := uint32(0); at <= seconds; at += 2 {
		condition := Ready
		if at >= 7200 && at < 7210 {
			condition = Held
		}
		if tr.note(epoch+at, int(at)+random.IntN(2), condition, limit); len(tr.points) > limit {
			t.Fatalf("%d points after %d s", len(tr.points), at)
		}
	}
	span := Span{End: epoch + seconds, Step: seconds / Columns}
	tr.draw(span, func(i, sessions int, c Condition) {
		age := (Columns - 1 - i) * span.Step
		if late := seconds - age - sessions; late < 0 || late > age/4+10 {
			t.Errorf("column %d, which is %d s old, is late by %d s", i, age, late)
		}
		if (c == Held) != (i == 7200/span.Step) {
			t.Errorf("column %d is %s", i, c)
		}
	})
}

func TestAFlappingPodStaysBounded(t *testing.T) {
	var tr track
	for i := range uint32(1000) {
		tr.note(epoch+i, 1, []Condition{Ready, NotReady}[i%2], 13)
	}
	if len(tr.points) > 13 || tr.points[len(tr.points)-1].at != epoch+999 {
		t.Errorf("the points are %v", tr.points)
	}
}

func heldPods(from, to int) (pods []affinity.Pod) {
	for i := from; i < to; i++ {
		pods = append(pods, affinity.Pod{
			Name: fmt.Sprint("ns/pod-", i), State: affinity.Draining, Leave: affinity.Leave{From: time.Unix(epoch, 0)},
			Endpoints: []affinity.Endpoint{{Addr: netip.MustParseAddr("192.0.2.1")}},
		})
	}
	return pods
}

func TestRemovedPodsAreForgottenByAgeAndForRoom(t *testing.T) {
	r, pool, now := NewRecorder(nil), affinity.NewPool("ns/web", affinity.Options{}), time.Unix(epoch, 0)
	step := func(d time.Duration, pods []affinity.Pod) int {
		pool.Update(pods)
		now = now.Add(d)
		r.sample(now, []*affinity.Pool{pool})
		return len(r.withRemoved("ns/web", nil))
	}
	step(time.Second, heldPods(0, 3))
	if got := []int{step(time.Second, nil), step(keepFor-time.Second, nil), step(time.Second, nil)}; !slices.Equal(got, []int{3, 3, 0}) || len(r.tracks) > 0 {
		t.Errorf("the removed pods were %v", got)
	}
	const wave = maxTracks / 4
	for i := range 9 {
		if n := step(time.Second, heldPods(i*wave, (i+1)*wave)); n > maxTracks || n != r.count {
			t.Fatalf("%d tracks, counted as %d", n, r.count)
		}
		step(time.Second, heldPods(i*wave, (i+1)*wave))
		if r.tracks["ns/web"][fmt.Sprint("ns/pod-", (i+1)*wave-1)] == nil {
			t.Fatalf("removed pods left no room for wave %d", i)
		}
	}
}

func TestReportsAreMerged(t *testing.T) {
	report := func(pods ...Pod) Report { return Report{Services: []Service{{"ns/web", 1, pods}}} }
	all := mergeReports([]Report{
		report(Pod{Name: "a", Condition: Ready, Sessions: 5, Connections: 2}, Pod{Name: "b", Condition: Removed, Sessions: 1}),
		report(Pod{Name: "a", Condition: Refusing, Sessions: 4, Connections: 3}, Pod{Name: "b", Condition: Ready}, Pod{Name: "c", Condition: Removed, Sessions: 7}),
	})
	const want = "{map[ready:1 refusing:1 removed:1] 13 5 2 7 0 0}"
	if got := fmt.Sprint(all.totals); got != want || fmt.Sprint(all.services[0].Counts) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestMovesAreAddedUnlessTheJournalIsShared(t *testing.T) {
	for shared, want := range map[bool]int{true: 3, false: 5} {
		a, b := History{Shared: shared}, History{Shared: shared}
		a.All.Left[0], b.All.Left[0] = 2, 3
		if got := mergeHistories(Span{}, []History{a, b}).All.Left[0]; got != want {
			t.Errorf("shared %t: got %d, want %d", shared, got, want)
		}
	}
}

func TestEveryOrderReachesEveryRowOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	var report Report
	for s := range 7 {
		service := Service{Name: fmt.Sprint("ns/app", s)}
		for p := range 19 {
			service.Pods = append(service.Pods, Pod{Name: fmt.Sprint("ns/pod-", p), Condition: byWeight[1+random.IntN(6)], Sessions: random.IntN(3)})
		}
		report.Services = append(report.Services, service)
	}
	for column := range podOrders {
		for _, sort := range []string{column, "-" + column, "unknown"} {
			seen := map[PodRow]bool{}
			for from := 0; from < 7*19; from += 10 {
				// Replicas list their rows in any order.
				random.Shuffle(7, func(i, j int) { report.Services[i], report.Services[j] = report.Services[j], report.Services[i] })
				all := mergeReports([]Report{report})
				for _, row := range all.view(Request{Pods: Paging{sort, from, 10}}).Pods.Rows {
					seen[*row] = true
				}
			}
			if len(seen) != 7*19 {
				t.Errorf("by %s, the pages have %d rows", sort, len(seen))
			}
		}
	}
}

func TestPagingOutOfRange(t *testing.T) {
	rows := make([]int, 105)
	for paging, want := range map[Paging][2]int{
		{From: 1 << 30, Count: 10}: {100, 5}, {From: -1, Count: 1 << 30}: {0, MaxRows}, {From: 200, Count: -1}: {0, 0},
	} {
		if list := cut(rows, paging); [2]int{list.From, len(list.Rows)} != want || list.Total != 105 {
			t.Errorf("%v gave %d rows from %d", paging, len(list.Rows), list.From)
		}
	}
}

// A slow source answers after its delay.
type slow struct {
	delay atomic.Int64
	asked atomic.Int64
}

func (s *slow) Report(ctx context.Context) (Report, error) {
	s.asked.Add(1)
	select {
	case <-time.After(time.Duration(s.delay.Load())):
		return Report{Time: time.Now()}, nil
	case <-ctx.Done():
		return Report{}, ctx.Err()
	}
}

func (*slow) History(context.Context, Span) (History, error) { return History{}, nil }

func TestABoardOutlastsAHungReplicaAndAFailedListing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		good, hung := &slow{}, &slow{}
		var listed atomic.Bool
		board := Board[*slow]{Find: func(context.Context) ([]Replica[*slow], error) {
			if listed.Swap(true) {
				return nil, errors.New("away")
			}
			return []Replica[*slow]{{Source: good}, {Source: hung}}, nil
		}}
		for range 10 {
			board.View(t.Context(), Request{})
		}
		if n := good.asked.Load(); n != 1 {
			t.Errorf("a replica was asked %d times at once", n)
		}

		hung.delay.Store(int64(time.Hour))
		time.Sleep(freshFor)
		start := time.Now()
		if board.View(t.Context(), Request{}); time.Since(start) > patience {
			t.Errorf("the view took %v", time.Since(start))
		}
		time.Sleep(AskTimeout - patience)
		synctest.Wait()
		v := board.View(t.Context(), Request{})
		if v.FindError != "away" || v.Replicas[0].Error != "" || v.Replicas[1].Error == "" || !slices.Equal(board.Answering(t.Context()), []*slow{good}) {
			t.Errorf("got %+v", v)
		}
	})
}

func FuzzParseSpan(f *testing.F) {
	f.Add("service=ns/web&pod=a&pod=b&end=1800000000&step=30")
	f.Add("end=0&step=65535")
	f.Add("end=-1&step=0")
	f.Fuzz(func(t *testing.T, query string) {
		values, _ := url.ParseQuery(query)
		span, err := ParseSpan(values)
		if err != nil {
			return
		}
		if again, err := ParseSpan(span.Values()); err != nil || fmt.Sprint(again) != fmt.Sprint(span) || span.Step <= 0 {
			t.Errorf("%v came back as %v, %v", span, again, err)
		}
	})
}
