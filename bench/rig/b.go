//go:build linux

package rig

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"

	"limpet.dev/limpet/test/process"
)

// B is to a suite, a row or a contender what [testing.T] is to a test, and serves
// wherever the lab asks for a [process.T].
type B struct {
	Settings

	run    *run
	parent *B
	name   string
	failed atomic.Bool

	mu       sync.Mutex
	cleanups []func()
}

func (b *B) child(name string) *B {
	if b.parent != nil {
		name = b.name + "/" + name
	}
	return &B{Settings: b.Settings, run: b.run, parent: b, name: name}
}

// try runs f in a goroutine that Fatalf may end. A panic ends no more than Fatalf does.
func (b *B) try(f func()) {
	var wg sync.WaitGroup
	wg.Go(func() {
		defer func() {
			if cause := recover(); cause != nil {
				b.Fatalf("panic: %v\n%s", cause, debug.Stack())
			}
		}()
		f()
	})
	wg.Wait()
}

func (b *B) do(f func(*B)) {
	b.try(func() { f(b) })
	b.close()
}

func (b *B) close() {
	b.mu.Lock()
	cleanups := b.cleanups
	b.cleanups = nil
	b.mu.Unlock()
	for _, cleanup := range slices.Backward(cleanups) {
		b.try(cleanup)
	}
}

// Scope runs f with cleanups of its own, for a trial that needs fresh processes.
func (b *B) Scope(f func(*B)) {
	scope := &B{Settings: b.Settings, run: b.run, parent: b, name: b.name}
	if scope.do(f); scope.Failed() {
		runtime.Goexit()
	}
}

// Helper does nothing.
func (b *B) Helper() {}

// Logf writes a line to standard error.
func (b *B) Logf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "%s: %s\n", b.name, fmt.Sprintf(format, args...))
}

// Fatalf ends this suite, row or contender. The others go on.
func (b *B) Fatalf(format string, args ...any) {
	b.Logf("FAILED: "+format, args...)
	for at := b; at != nil; at = at.parent {
		at.failed.Store(true)
	}
	runtime.Goexit()
}

// Check calls Fatalf on an error.
func (b *B) Check(err error) {
	if err != nil {
		b.Fatalf("%v", err)
	}
}

// Failed reports whether Fatalf has been called, here or further in.
func (b *B) Failed() bool { return b.failed.Load() }

// Cleanup has f run at the end, last in first out.
func (b *B) Cleanup(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cleanups = append(b.cleanups, f)
}

// TempDir returns a new directory, which is removed at the end.
func (b *B) TempDir() string {
	dir, err := os.MkdirTemp("", "limpet-bench-")
	b.Check(err)
	b.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// File writes text to a file in a new directory and returns its path.
func (b *B) File(name, text string) string {
	path := filepath.Join(b.TempDir(), name)
	b.Check(os.WriteFile(path, []byte(text), 0o600))
	return path
}

// Size returns full, or quick in a quick run.
func (b *B) Size(full, quick int) int {
	if b.Quick {
		return quick
	}
	return full
}

var versionNumber = regexp.MustCompile(`\d+\.\d+(\.\d+)?`)

// Version adds a program to the report, with the first version number that it prints
// when run with args.
func (b *B) Version(label, program string, args ...string) {
	if b.run.versions[label] != "" {
		return
	}
	out, _ := process.Command(b, program, args...).CombinedOutput() // some exit with 1
	if b.run.versions[label] = versionNumber.FindString(string(out)); b.run.versions[label] == "" {
		b.Fatalf("%s printed no version: %s", program, out)
	}
}
