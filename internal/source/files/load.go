package files

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"reflect"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// Load reads files and directories once; the path "-" reads stdin. A path that
// cannot be read is an error. A broken file is a finding, and its sound objects
// are in the batch.
func Load(paths []string, stdin io.Reader) (objects.Batch, error) {
	batch, _, err := Survey(paths, stdin, nil)
	return batch, err
}

// Survey is [Load] that also lists what it has skipped: objects of other kinds, with their
// content if keep asks for it, and as changes without a ref the files that hold no manifest.
func Survey(paths []string, stdin io.Reader, keep Keep) (batch objects.Batch, skipped []objects.Change, err error) {
	var all []objects.Change
	add := func(name string, data []byte, named bool) {
		d := decode(name, data, named, keep)
		all, skipped = append(all, d.changes...), append(skipped, d.skipped...)
		batch.Findings = append(batch.Findings, d.findings...)
	}
	var found listing
	for _, path := range paths {
		if path == "-" {
			data, err := readLimited(stdin)
			if err != nil {
				return objects.Batch{}, nil, fmt.Errorf("read standard input: %w", err)
			}
			add("<stdin>", data, true)
			continue
		}
		before := len(found.files)
		if found.add(path); len(found.failed) > 0 {
			return objects.Batch{}, nil, found.failed[0]
		}
		for _, f := range found.files[before:] {
			data, err := readFile(f.path)
			if err != nil {
				return objects.Batch{}, nil, pathError{f.path, err}
			}
			add(f.path, data, f.named)
		}
	}
	changes, duplicates := merge(all)
	batch.Changes, batch.Findings = changes, finding.Sort(append(batch.Findings, duplicates...))
	return batch, skipped, nil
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
