package files

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"limpet.dev/limpet/internal/finding"
	"limpet.dev/limpet/internal/objects"
)

// Load reads files and directories once; the path "-" reads stdin. A path that
// cannot be read is an error. A broken file is a finding, and its sound objects
// are in the batch.
func Load(paths []string, stdin io.Reader) (objects.Batch, error) {
	batch := objects.Batch{Complete: true}
	var all []objects.Change
	add := func(name string, data []byte) {
		changes, findings := Decode(name, data)
		all = append(all, changes...)
		batch.Findings = append(batch.Findings, findings...)
	}
	var found listing
	for _, path := range paths {
		if path == "-" {
			data, err := readLimited(stdin)
			if err != nil {
				return objects.Batch{}, fmt.Errorf("read standard input: %w", err)
			}
			add("<stdin>", data)
			continue
		}
		before := len(found.files)
		if found.add(path); len(found.failed) > 0 {
			return objects.Batch{}, found.failed[0]
		}
		for _, f := range found.files[before:] {
			data, err := readFile(f.path)
			if err != nil {
				return objects.Batch{}, pathError{f.path, err}
			}
			add(f.path, data)
		}
	}
	changes, duplicates := merge(all)
	batch.Changes, batch.Findings = changes, finding.Sort(append(batch.Findings, duplicates...))
	return batch, nil
}

// merge keeps the last definition of each object, as kubectl apply would.
func merge(all []objects.Change) (changes []objects.Change, findings []finding.Finding) {
	index := make(map[finding.Ref]int, len(all))
	for _, c := range all {
		i, repeated := index[c.Ref]
		if !repeated {
			index[c.Ref] = len(changes)
			changes = append(changes, c)
			continue
		}
		earlier := changes[i]
		changes[i] = c
		later := finding.Place{File: c.Origin.File, Line: c.Origin.Line}
		f := finding.Finding{
			Code: CodeDuplicateObject, Severity: finding.Warning,
			Place: finding.Place{Object: c.Ref, File: earlier.Origin.File, Line: earlier.Origin.Line},
			Cause: fmt.Sprintf("it is defined again at %s", later),
			Fix:   "remove or rename one of the two",
		}
		if !reflect.DeepEqual(earlier.Object, c.Object) {
			f.Severity, f.Cause = finding.Error, f.Cause+", differently, and only that definition is used"
		}
		findings = append(findings, f)
	}
	return changes, findings
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return readLimited(f)
}

// readLimited reads no more than Decode needs to see that there is too much.
func readLimited(r io.Reader) ([]byte, error) { return io.ReadAll(io.LimitReader(r, maxFileSize+1)) }

// A pathError is a file or directory that cannot be read.
type pathError struct {
	path string
	err  error
}

func (e pathError) Error() string { return e.path + ": " + e.cause() }
func (e pathError) Unwrap() error { return e.err }

func (e pathError) cause() string {
	if inner, ok := errors.AsType[*fs.PathError](e.err); ok {
		return inner.Err.Error()
	}
	return e.err.Error()
}

// A listing is the manifest files under some paths, in order.
type listing struct {
	files  []listed
	dirs   []string // where a change to the files would show
	failed []pathError
	seen   map[string]bool // absolute paths of files, real paths of directories
}

type listed struct {
	path string
	info fs.FileInfo
}

// add lists a path that the user named: a file with any name, or a directory.
func (l *listing) add(path string) {
	path = filepath.Clean(path)
	switch info, err := os.Stat(path); {
	case err != nil:
		l.failed = append(l.failed, pathError{path, err})
	case info.IsDir():
		l.addDir(path)
	default:
		l.dirs = append(l.dirs, filepath.Dir(path))
		l.addFile(path, info)
	}
}

func (l *listing) firstTime(path string) bool {
	if l.seen == nil {
		l.seen = map[string]bool{}
	}
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	first := !l.seen[path]
	l.seen[path] = true
	return first
}

func (l *listing) addFile(path string, info fs.FileInfo) {
	if l.firstTime(path) {
		l.files = append(l.files, listed{path, info})
	}
}

// addDir follows links, and skips hidden names: editors' temporary files, and the
// ..data directories behind a mounted ConfigMap's links.
func (l *listing) addDir(dir string) {
	if target, err := filepath.EvalSymlinks(dir); err == nil && !l.firstTime(target) {
		return
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		l.failed = append(l.failed, pathError{dir, err})
		return
	}
	l.dirs = append(l.dirs, dir)
	for _, entry := range entries {
		name := entry.Name()
		if strings.HasPrefix(name, ".") || entry.Type().IsRegular() && !isManifest(name) {
			continue
		}
		if len(l.files)+len(l.dirs) > maxFiles {
			l.failed = append(l.failed, pathError{dir, fmt.Errorf("more than %d files and directories; name fewer", maxFiles)})
			return
		}
		path := filepath.Join(dir, name)
		switch info, err := os.Stat(path); {
		case errors.Is(err, fs.ErrNotExist): // just removed, or a link to nothing
		case err != nil:
			l.failed = append(l.failed, pathError{path, err})
		case info.IsDir():
			l.addDir(path)
		case info.Mode().IsRegular() && isManifest(name):
			l.addFile(path, info)
		}
	}
}

func isManifest(name string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}
