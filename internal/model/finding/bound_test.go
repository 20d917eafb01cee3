package finding

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestSortBoundsEachKindOfEachObject(t *testing.T) {
	flooded, other := Place{Object: Ref{"Ingress", "a", "flooded"}}, Place{Object: Ref{"Ingress", "a", "other"}}
	all := []Finding{{Code: "grave", Place: Place{Object: flooded.Object, Field: "z"}}, {Code: "flood", Place: other}}
	for i := range 1000 {
		flooded.Field = fmt.Sprintf("%04d", i)
		all = append(all, Finding{Code: "flood", Place: flooded})
	}
	got := Sort(slices.Clone(all))
	if len(got) != MaxOfAKind+3 || got[0].Cause != moreCause || got[MaxOfAKind].Field != "0019" || got[MaxOfAKind+1] != all[0] || got[MaxOfAKind+2] != all[1] {
		t.Fatalf("got %v", got)
	}
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	if inParts := Sort(slices.Concat(Sort(all[:500]), Sort(all[500:]))); !slices.Equal(inParts, got) {
		t.Errorf("shuffled, and sorted in parts first: %v", inParts)
	}
	if again := Sort(slices.Clone(got)); !slices.Equal(again, got) {
		t.Errorf("sorted again: %v", again)
	}
}

func TestSortClipsEveryPart(t *testing.T) {
	long := "<" + strings.Repeat("€", 1<<18) + ">"
	got := Sort([]Finding{{Place: Place{Ref{long, long, long}, long, 1, long}, Cause: long, Fix: long}})[0]
	text := got.String()
	if len(text) > 3*maxName+MaxField+3*maxText+20 || !utf8.ValidString(text) || strings.Count(text, "<€") != 7 || strings.Count(text, "€>") != 7 || got.Clipped() != got {
		t.Errorf("got %d bytes: %.5000s", len(text), text)
	}
}

func TestWithinAgreesWithNearest(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	word := func() string {
		b := make([]byte, random.IntN(8))
		for i := range b {
			b[i] = "abc"[random.IntN(3)]
		}
		return string(b)
	}
	for range 2000 {
		typed, valid := word(), []string{word(), word(), word()}
		want := slices.MinFunc(valid, func(a, b string) int { return distance(typed, a, 100) - distance(typed, b, 100) })
		edits := distance(typed, want, 100)
		if got, n := Nearest(typed, valid); got != want || n != edits {
			t.Fatalf("%q in %q: the nearest is %q at %d", typed, valid, got, n)
		}
		if got, n := Within(typed, valid, 2); n != min(edits, 3) || edits <= 2 && got != want || edits > 2 && got != "" {
			t.Fatalf("%q in %q: within 2 is %q at %d", typed, valid, got, n)
		}
	}
}
