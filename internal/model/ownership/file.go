package ownership

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// pollEvery is how soon a change to the file is noticed.
const pollEvery = 250 * time.Millisecond

// A File is a [Store] for processes that serve the same manifest files.
type File string

// Load reads the record once.
func (f File) Load(context.Context) (Stored, error) {
	file, err := os.Open(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return Stored{}, nil
	} else if err != nil {
		return Stored{}, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, MaxSize))
	return Stored{Text: string(text)}, err
}

// Follow implements [Store].
func (f File) Follow(ctx context.Context, seen func(Stored, error)) {
	var last *Stored
	for {
		if stored, err := f.Load(ctx); err != nil {
			last = nil
			seen(Stored{}, err)
		} else if last == nil || *last != stored {
			last = &stored
			seen(stored, nil)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pollEvery):
		}
	}
}

// Save implements [Store]. Two writers at the same instant can both succeed; each
// then reads the later one's record.
func (f File) Save(ctx context.Context, old Stored, text string) error {
	if stored, err := f.Load(ctx); err != nil {
		return err
	} else if stored != old {
		return ErrChanged
	}
	dir, name := filepath.Dir(string(f)), filepath.Base(string(f))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	next, err := os.CreateTemp(dir, "."+name+"-*")
	if err != nil {
		return err
	}
	defer os.Remove(next.Name())
	_, err = next.WriteString(text)
	if err = errors.Join(err, next.Close()); err != nil {
		return err
	}
	return os.Rename(next.Name(), string(f))
}
