//go:build linux

// Package rig runs benchmarks fairly: contenders take turns on one core, and each is
// judged only by its ratio to the others in the same run.
package rig

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
	"limpet.dev/limpet/test/tools"
)

var suites = map[string]func(*B){}

// Register adds a suite, whose function calls [B.Row] for each of its rows.
func Register(name string, suite func(*B)) { suites[name] = suite }

// Settings are the command line's.
type Settings struct {
	// Duration is how long one trial should apply load.
	Duration time.Duration
	Repeats  int
	// Quick asks for small sizes: the run only shows that the suite works.
	Quick bool
	// AllCores, which a contender may set for itself, lets its proxy use the load's cores too.
	AllCores bool

	rows  *regexp.Regexp
	write bool
}

// A run is what all of one invocation shares.
type run struct {
	proxyCPU int
	allCPUs  unix.CPUSet
	results  []result
	versions map[string]string
}

// Main runs the suites that the command line names, and returns the exit status: 1 if
// something could not be measured. A missed target is a result, not a failure.
func Main() int {
	var s Settings
	flag.DurationVar(&s.Duration, "duration", time.Second, "length of one trial")
	flag.IntVar(&s.Repeats, "repeats", 5, "trials of each contender")
	flag.BoolVar(&s.Quick, "quick", false, "one short trial at small sizes, to see that a suite works")
	rows := flag.String("rows", "", "run only rows whose suite/name matches this `regexp`")
	flag.BoolVar(&s.write, "write", false, "put the results in docs/benchmarks.md, each as its row ends")
	known := slices.Sorted(maps.Keys(suites))
	flag.Usage = func() {
		fmt.Fprintf(os.Stderr, "usage: go run ./bench [flags] [suite...]\nsuites: %s\n", strings.Join(known, " "))
		flag.PrintDefaults()
	}
	names := parseFlags()
	whole := len(names) == 0 && *rows == ""
	if len(names) == 0 {
		names = known
	}
	if s.Quick {
		s.Duration, s.Repeats = time.Second, 1
	}

	b := &B{name: "bench", run: &run{versions: map[string]string{}}}
	b.do(func(b *B) {
		var err error
		if s.rows, err = regexp.Compile(*rows); err != nil {
			b.Fatalf("-rows: %v", err)
		}
		if s.Repeats < 1 || s.Duration < time.Second {
			b.Fatalf("-repeats must be at least 1, and -duration at least 1s")
		}
		if s.Quick && s.write {
			b.Fatalf("a quick run measures too little to publish: drop -quick or -write")
		}
		for _, name := range names {
			if suites[name] == nil {
				b.Fatalf("no suite named %q; there are: %s", name, strings.Join(known, " "))
			}
		}
		b.Settings = s
		b.prepare()
		for _, name := range names {
			started := time.Now()
			suite := b.child(name)
			suite.do(suites[name])
			suite.Logf("took %v", time.Since(started).Round(time.Second))
		}
		if len(b.run.results) == 0 {
			b.Fatalf("no row ran")
		}
		for _, t := range b.run.tables() {
			fmt.Printf("\n%s", t)
		}
		b.publish(whole)
	})
	if b.Failed() {
		return 1
	}
	return 0
}

// publish writes the results so far, if -write asks for it. Only a whole run removes the rows that it lacks.
func (b *B) publish(whole bool) {
	if b.write {
		b.Check(rewriteFile(filepath.Join(process.Root(b), "docs", "benchmarks.md"), b.run.tables(), whole))
	}
}

// parseFlags takes flags before and after the names of suites.
func parseFlags() (names []string) {
	for args := os.Args[1:]; ; args = flag.Args()[1:] {
		_ = flag.CommandLine.Parse(args) // exits on an error
		if flag.NArg() == 0 {
			return names
		}
		names = append(names, flag.Arg(0))
	}
}

func (b *B) prepare() {
	if _, err := tools.Find("haproxy-bench"); err != nil {
		b.Fatalf("the peers are missing: run test/tools/fetch bench")
	}
	// Built first: the lab's network cannot download modules. Releases have no cgo.
	b.Check(os.Setenv("CGO_ENABLED", "0"))
	b.Check(os.Setenv("LIMPET_BIN", process.Limpet(b)))
	b.Check(cluster.Isolate())
	b.Check(raiseFileLimit())
	b.Check(unix.SchedGetaffinity(0, &b.run.allCPUs))
	var err error
	b.run.proxyCPU, err = reserveCPU(b.run.allCPUs)
	b.Check(err)
	b.run.versions["machine"] = describeMachine()
}
