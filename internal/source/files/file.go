package files

import (
	"bytes"
	"io/fs"
	"os"
	"slices"
	"time"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// How long a file must stay as it is before it is accepted. Half a file is often
// valid YAML, so the more it looks like one, the longer the wait.
const (
	settleGrown  = 50 * time.Millisecond
	settleShrunk = 500 * time.Millisecond
	settleCut    = 2 * time.Second // objects are missing, or all of the file is
	// mtimeGrain is how coarse a file system's times can be. Until a file is that
	// old it can change again without a trace in its times.
	mtimeGrain = 2 * time.Second
)

// A version is what a file held at one time.
type version struct {
	data     []byte
	failure  string // why it could not be read
	removed  bool
	changes  []objects.Change
	findings []finding.Finding
}

// A file is one path that is followed.
type file struct {
	path   string
	named  bool        // as in listed
	info   fs.FileInfo // when it was last read
	readAt time.Time   // zero if an event has come since

	latest   *version          // the last that was read
	due      time.Time         // when latest will be accepted; zero once it is
	waiting  time.Time         // since when due has been set
	good     *version          // the one whose objects are served
	findings []finding.Finding // of the one that was last accepted
}

func newFile(path string) *file { return &file{path: path, good: &version{}} }

// unchanged says whether reading the file again can be spared.
func (f *file) unchanged(info fs.FileInfo) bool {
	if f.info == nil {
		return false
	}
	if !info.Mode().IsRegular() {
		return true // a pipe can be read only once
	}
	return os.SameFile(f.info, info) && info.Size() == f.info.Size() && info.ModTime().Equal(f.info.ModTime()) &&
		!f.readAt.IsZero() && f.readAt.Sub(info.ModTime()).Abs() > mtimeGrain
}

func (f *file) read(info fs.FileInfo, now time.Time) {
	if f.unchanged(info) {
		return
	}
	data, err := readFile(f.path)
	if err != nil {
		f.fail(pathError{f.path, err}, now)
		return
	}
	f.info, f.readAt = info, now
	f.observe(&version{data: data}, now)
}

func (f *file) fail(err pathError, now time.Time) {
	f.info = nil
	f.observe(&version{failure: err.Error(), findings: []finding.Finding{unreadable(err)}}, now)
}

func (f *file) remove(now time.Time) {
	f.info = nil
	f.observe(&version{removed: true}, now)
}

func unreadable(err pathError) finding.Finding {
	return finding.Finding{
		Code: CodeUnreadable, Severity: finding.Error, Place: finding.Place{File: err.path},
		Cause: "it cannot be read: " + err.cause(), Fix: "check that the path exists and that Limpet's user may read it",
	}
}

// observe starts the wait for v, unless it is what the file held already.
func (f *file) observe(v *version, now time.Time) {
	if l := f.latest; l != nil && l.removed == v.removed && l.failure == v.failure && bytes.Equal(l.data, v.data) {
		return
	}
	if len(v.data) > 0 {
		// A file that has had objects is a manifest, whatever a failed write has left in it.
		d := decode(f.path, v.data, f.named || len(f.good.changes) > 0, nil)
		v.changes, v.findings = d.changes, d.findings
	}
	if f.due.IsZero() {
		f.waiting = now
	}
	wait := settleTime(f.good, v)
	if wait < settleCut && now.Sub(f.waiting) > settleCut {
		wait = 0 // a file that never stops changing must still take effect
	}
	f.latest, f.due = v, now.Add(wait)
}

func settleTime(good, next *version) time.Duration {
	if broken(next.findings) && next.failure == "" {
		return settleShrunk // it takes nothing away; the wait only spares a false alarm
	}
	kept := make(map[finding.Ref]bool, len(next.changes))
	for _, c := range next.changes {
		kept[c.Ref] = true
	}
	switch {
	case slices.ContainsFunc(good.changes, func(c objects.Change) bool { return !kept[c.Ref] }),
		len(next.data) < len(good.data) && bytes.HasPrefix(good.data, next.data):
		return settleCut
	case len(next.data) < len(good.data), bytes.HasSuffix(good.data, newline) && !bytes.HasSuffix(next.data, newline):
		return settleShrunk
	}
	return settleGrown
}

// accept takes the latest version as what the user meant.
func (f *file) accept() {
	v := f.latest
	f.due, f.findings = time.Time{}, v.findings
	switch {
	case broken(v.findings):
	case len(v.data) == 0 && !v.removed && len(f.good.changes) > 0:
		// "helm template > file" leaves it empty for as long as helm runs, or for good if that fails.
		f.findings = []finding.Finding{{
			Code: CodeEmpty, Severity: finding.Warning, Place: finding.Place{File: f.path},
			Cause: "the file is empty, as after a write that failed, so its last objects are still served",
			Fix:   "write it again; to remove its objects, leave a comment in it",
		}}
	default:
		f.good = v
	}
}
