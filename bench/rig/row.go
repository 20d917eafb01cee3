//go:build linux

package rig

import (
	"slices"
	"strings"
	"time"
)

// A Row is one kind of work, done by each contender.
type Row struct {
	Name string // short, for -rows: "cookie-64"
	Unit string // of Sample.Value: "requests per CPU-second"
	// Setup, if set, starts what the contenders share, and runs only if the row does.
	Setup func(*B)
	// The first contender is the one that targets are about.
	Contenders []Contender
	Targets    []Target
	// Cold skips the unrecorded first trial.
	Cold bool
	// Repeats, if set, lowers the number of trials, for those that take long.
	Repeats int
	// Close doubles the number of trials, where contenders differ by less than one trial strays.
	Close bool
	// Brief makes three trials of each one, so that the machine has less time to drift
	// within a round. It suits loads that cost nothing to start.
	Brief bool
}

// A Contender is a program, or one way to run it.
type Contender struct {
	Name string
	// Start readies the contender, which stays up, idle between its turns, until the row ends.
	Start func(*B) Trial
}

// A Trial does the work once, for about the given time, and calls Fatalf if any
// answer was wrong.
type Trial func(time.Duration) Sample

// A Sample is one trial's outcome. Only Value is required.
type Sample struct {
	Value float64
	Rate  float64 // work per second of wall time
	P99   time.Duration
	RSS   int64 // bytes
	// Anonymous is the part of RSS that no file backs, so that the kernel cannot take it back.
	Anonymous int64
}

// A Target bounds the ratio of one contender's value to that of the best among others.
// Where [Product] is compared with others, it must also lose to none of them by the clock,
// in p99 or in memory.
type Target struct {
	Of      string // by default the first contender
	Against []string
	// Set one. With AtMost, lower is better; without Against it bounds the median itself.
	AtLeast, AtMost float64
	// P99, if set, is the ratio of p99 beyond which it counts as lost, in place of 1.
	P99 float64
}

// Product is the contender's name in rows that compare Limpet with other programs.
const Product = "Limpet"

// AtLeast is the target of reaching ratio times the highest of the peers.
func AtLeast(ratio float64, peers ...string) Target { return Target{AtLeast: ratio, Against: peers} }

// AtMost is the target of staying within ratio times the lowest of the peers.
func AtMost(ratio float64, peers ...string) Target { return Target{AtMost: ratio, Against: peers} }

type result struct {
	Row
	samples map[string][]Sample // without the contenders that failed
}

// Wants reports whether -rows selects any of these rows, so that a suite can skip a
// costly set-up.
func (b *B) Wants(rows ...string) bool {
	return slices.ContainsFunc(rows, func(row string) bool { return b.rows.MatchString(b.name + "/" + row) })
}

// Row measures a row, if -rows selects it. Each round starts with the next contender,
// so that neither drift nor a place in the order favours one.
func (b *B) Row(row Row) {
	if !b.Wants(row.Name) {
		return
	}
	res := result{Row: row, samples: map[string][]Sample{}}
	res.Name = b.name + "/" + row.Name
	started := time.Now()
	b.child(row.Name).do(func(b *B) {
		if row.Setup != nil {
			row.Setup(b)
		}
		n := len(row.Contenders)
		scopes, trials := make([]*B, n), make([]Trial, n)
		for i, c := range row.Contenders {
			scopes[i] = b.child(c.Name)
			b.Cleanup(scopes[i].close)
			scopes[i].try(func() {
				if trials[i] = c.Start(scopes[i]); !row.Cold && !b.Quick {
					trials[i](time.Second)
				}
			})
		}
		rounds := b.Repeats
		if row.Repeats > 0 {
			rounds = min(rounds, row.Repeats)
		}
		if row.Close && !b.Quick {
			rounds *= 2
		}
		duration := b.Duration
		if row.Brief {
			rounds, duration = rounds*b.Size(3, 1), duration/3
		}
		for turn := range rounds * n {
			i := (turn + turn/n) % n
			name, scope := row.Contenders[i].Name, scopes[i]
			if !scope.Failed() {
				scope.try(func() {
					s := trials[i](duration)
					scope.Logf("%s %s", number(s.Value), row.Unit)
					res.samples[name] = append(res.samples[name], s)
				})
			}
			if scope.Failed() {
				delete(res.samples, name)
			}
		}
	})
	// What the contenders hold would stay in this process's heap, which some rows measure.
	res.Setup, res.Contenders = nil, nil
	for _, c := range row.Contenders {
		res.Contenders = append(res.Contenders, Contender{Name: c.Name})
	}
	b.run.results = append(b.run.results, res)
	for _, t := range row.Targets {
		b.Logf("%s: %s", row.Name, strings.Join(res.judge(t), " | "))
	}
	b.Logf("%s took %v", row.Name, time.Since(started).Round(time.Second))
	b.try(func() { b.publish(false) })
}

// Percentile returns the value that a share p of them stay within. It sorts them.
func Percentile[V time.Duration | float64](values []V, p float64) V {
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return values[min(int(p*float64(len(values))), len(values)-1)]
}
