package files

import (
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// A tree is the files under the user's paths, and what the consumer knows of them.
// Its methods take the time as an argument.
type tree struct {
	paths  []string
	files  map[string]*file
	order  []string // of files: later definitions win
	dirs   []string
	failed []pathError // paths that cannot be listed, and have no file to say so

	sent     map[finding.Ref]objects.Change
	findings []finding.Finding
}

func newTree(paths []string) *tree { return &tree{paths: paths, files: map[string]*file{}} }

// start reads everything, and fails if anything is missing or broken.
func (t *tree) start(now time.Time) (objects.Batch, error) {
	t.scan(now)
	if len(t.failed) > 0 {
		return objects.Batch{}, t.failed[0]
	}
	var errs []error
	for _, path := range t.order {
		f := t.files[path]
		f.accept()
		for _, problem := range f.findings {
			if problem.Severity == finding.Error {
				errs = append(errs, errors.New(problem.String()))
			}
		}
	}
	batch, _ := t.batch()
	return batch, errors.Join(errs...)
}

// poll looks at the files, and returns a batch if the consumer has news.
func (t *tree) poll(now time.Time) (objects.Batch, bool) {
	failed := t.failed
	t.scan(now)
	news := !slices.EqualFunc(failed, t.failed, func(a, b pathError) bool { return a.Error() == b.Error() })
	for path, f := range t.files {
		if !f.due.IsZero() && !now.Before(f.due) {
			news = true
			if f.accept(); f.latest.removed {
				delete(t.files, path)
			}
		}
	}
	if !news {
		return objects.Batch{}, false
	}
	return t.batch()
}

// untilDue is how long it is until a waiting file will be accepted, at most limit.
func (t *tree) untilDue(now time.Time, limit time.Duration) time.Duration {
	for _, f := range t.files {
		if !f.due.IsZero() {
			limit = min(limit, f.due.Sub(now))
		}
	}
	return limit
}

func (t *tree) scan(now time.Time) {
	var found listing
	for _, path := range t.paths {
		found.add(path)
	}
	missing := maps.Clone(t.files)
	order := make([]string, 0, len(found.files))
	for _, l := range found.files {
		if t.files[l.path] == nil {
			t.files[l.path] = newFile(l.path)
			t.files[l.path].named = l.named
		}
		t.files[l.path].read(l.info, now)
		delete(missing, l.path)
		order = append(order, l.path)
	}

	// A file that has left its directory was removed. One whose directory cannot be
	// read, or that the user named, is only out of reach.
	explained := map[string]bool{}
	for i, path := range t.order {
		f := missing[path]
		if f == nil {
			continue
		}
		order = slices.Insert(order, min(i, len(order)), path)
		if j := slices.IndexFunc(found.failed, func(e pathError) bool { return within(path, e.path) }); j >= 0 {
			explained[found.failed[j].path] = true
			f.fail(found.failed[j], now)
		} else {
			f.remove(now)
		}
	}
	t.order, t.dirs = order, found.dirs
	t.failed = slices.DeleteFunc(found.failed, func(e pathError) bool { return explained[e.path] })
}

func within(path, dir string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && fs.ValidPath(filepath.ToSlash(relative))
}

// batch returns how the accepted files differ from what was last sent.
func (t *tree) batch() (objects.Batch, bool) {
	var all []objects.Change
	var findings []finding.Finding
	for _, path := range t.order {
		if f := t.files[path]; f != nil {
			all = append(all, f.good.changes...)
			findings = append(findings, f.findings...)
		}
	}
	for _, err := range t.failed {
		findings = append(findings, unreadable(err))
	}
	current, duplicates := merge(all)
	findings = finding.Sort(append(findings, duplicates...))

	batch := objects.Batch{Findings: slices.Clone(findings)}
	sent := make(map[finding.Ref]objects.Change, len(current))
	for _, c := range current {
		old := t.sent[c.Ref]
		if old.Origin.File != c.Origin.File || old.Origin.Fields != c.Origin.Fields || !reflect.DeepEqual(old.Object, c.Object) {
			batch.Changes = append(batch.Changes, c)
		}
		sent[c.Ref] = c
		delete(t.sent, c.Ref)
	}
	for _, ref := range slices.SortedFunc(maps.Keys(t.sent), finding.Ref.Compare) {
		batch.Changes = append(batch.Changes, objects.Change{Ref: ref})
	}
	news := len(batch.Changes) > 0 || !slices.Equal(findings, t.findings)
	t.sent, t.findings = sent, findings
	return batch, news
}
