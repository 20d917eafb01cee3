package grace

import (
	"testing"
	"time"
)

func TestPlan(t *testing.T) {
	now := time.Now()
	for period, want := range map[time.Duration][2]time.Duration{
		0:                {0, 0},
		20 * time.Second: {13 * time.Second, 18 * time.Second},
		time.Hour:        {time.Hour - 65*time.Second, time.Hour - 5*time.Second},
	} {
		w := Plan(now, period)
		if got := [2]time.Duration{w.From.Sub(now), w.To.Sub(now)}; got != want {
			t.Errorf("a period of %v has the window %v, want %v", period, got, want)
		}
	}
}

func TestPickSpreadsEvenly(t *testing.T) {
	w := Plan(time.Now(), time.Hour)
	var tenths [10]int
	for range 10000 {
		at := w.Pick()
		if at.Before(w.From) || at.After(w.To) {
			t.Fatalf("%v is outside %v", at, w)
		}
		tenths[min(at.Sub(w.From)*10/w.To.Sub(w.From), 9)]++
	}
	for _, n := range tenths {
		if n < 700 || n > 1300 { // ten standard deviations
			t.Fatalf("the tenths of the window got %v", tenths)
		}
	}
	if at := (Window{}).Pick(); at.After(time.Now()) {
		t.Errorf("the zero window picked %v", at)
	}
}
