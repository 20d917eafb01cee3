//go:build linux

package rig

import (
	"sync"
	"time"
)

// Together runs its trials at the same time. A machine's speed can drift by a
// third between turns, which would hide a difference of a twentieth.
type Together struct {
	trials  []Trial
	waiting []*Sample
}

// Add returns the trial to give a contender, in a row that is Cold.
func (t *Together) Add(trial Trial) Trial {
	i := len(t.trials)
	t.trials, t.waiting = append(t.trials, trial), append(t.waiting, nil)
	return func(d time.Duration) Sample {
		if t.waiting[i] == nil {
			var all sync.WaitGroup
			for j, trial := range t.trials {
				t.waiting[j] = new(Sample)
				all.Go(func() { *t.waiting[j] = trial(d) })
			}
			all.Wait()
		}
		sample := *t.waiting[i]
		t.waiting[i] = nil
		return sample
	}
}
