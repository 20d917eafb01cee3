package files

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

const (
	// pollEvery covers what sends no events: network mounts, the targets of links.
	pollEvery = time.Second
	// eventDelay lets the events of one save gather into one look at the files.
	eventDelay = 10 * time.Millisecond
)

// Options are the optional settings of a source.
type Options struct {
	Log *slog.Logger
}

// New returns a source that follows files and directories. Its Run fails if one
// is missing or broken at the start. Later, such a file keeps its last good
// objects and gets a finding. It gives every Secret and ConfigMap unasked.
func New(paths []string, options Options) objects.Source {
	if options.Log == nil {
		options.Log = slog.New(slog.DiscardHandler)
	}
	return &source{paths: slices.Clone(paths), log: options.Log, wake: make(chan struct{}, 1)}
}

type source struct {
	paths []string
	log   *slog.Logger
	wake  chan struct{}

	mu   sync.Mutex
	next *objects.Batch // nil if there is no news
}

func (s *source) Changed() <-chan struct{} { return s.wake }

func (s *source) Want([]finding.Ref) <-chan struct{} { return nil }

func (s *source) Take() (batch objects.Batch, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ok = s.next != nil; ok {
		batch, s.next = *s.next, nil
	}
	return batch, ok
}

// put adds to what the consumer has yet to take.
func (s *source) put(batch objects.Batch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next != nil {
		batch.Changes = append(s.next.Changes, batch.Changes...)
	}
	s.next = &batch
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *source) Run(ctx context.Context) error {
	if slices.Contains(s.paths, "-") {
		return errors.New("standard input cannot be watched: write the manifests to a file, and name that")
	}
	t := newTree(s.paths)
	batch, err := t.start(time.Now())
	if err != nil {
		return err
	}
	if len(batch.Changes) == 0 {
		s.log.Warn("no objects that Limpet reads; in a directory it looks at *.yaml, *.yml and *.json", "paths", s.paths)
	}
	s.put(batch)

	var events <-chan fsnotify.Event
	var failures <-chan error
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		s.log.Warn("no file events; changes are noticed within a second", "err", err)
	} else {
		defer watcher.Close()
		events, failures = watcher.Events, watcher.Errors
	}

	next := time.Now()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-failures: // lost events, which the next poll makes up for
		case event := <-events:
			if f := t.files[filepath.Clean(event.Name)]; f != nil {
				f.readAt = time.Time{}
			} else if event.Op == fsnotify.Write {
				continue // another file in the directory, such as a log
			}
			if time.Until(next) > eventDelay {
				next = time.Now().Add(eventDelay)
				timer.Reset(eventDelay)
			}
		case <-timer.C:
			for _, dir := range t.dirs {
				if watcher != nil {
					_ = watcher.Add(dir) // if it fails, polling covers the directory
				}
			}
			if batch, news := t.poll(time.Now()); news {
				s.put(batch)
			}
			next = time.Now().Add(t.untilDue(time.Now(), pollEvery))
			timer.Reset(time.Until(next))
		}
	}
}
