package affinity

import (
	"math"
	"time"
)

// A tick counts tenths of a second on a pool's clock, from 1. Four bytes last 13 years.
type tick uint32

const tickLength = 100 * time.Millisecond

// add rounds up, so that nothing expires early.
func (t tick) add(d time.Duration) tick {
	return tick(min(int64(t)+int64(max(d, 0)/tickLength)+2, math.MaxUint32))
}

// A clock is monotonic: a step of the system's time expires nothing.
type clock struct{ start time.Time }

func (c *clock) elapsed() time.Duration { return time.Since(c.start) }

func (c *clock) now() tick { return tick(time.Since(c.start)/tickLength) + 1 }

// time and tick convert by the distance from now, because the wall clock may
// have drifted or stepped since the start.
func (c *clock) time(t tick) time.Time {
	return time.Now().Add(time.Duration(t-1)*tickLength - time.Since(c.start)).Round(0)
}

func (c *clock) tick(t time.Time) tick { return c.tickAt(t, time.Now()) }

func (c *clock) tickAt(t, now time.Time) tick {
	ticks := math.Ceil(float64(now.Sub(c.start)/tickLength) + float64(t.Sub(now))/float64(tickLength))
	return tick(min(max(ticks+1, 1), math.MaxUint32))
}
