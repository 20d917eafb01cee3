package main

import (
	"context"
	"errors"
	"iter"
	"sync"
)

var errLeft = errors.New("the room has moved on since this request was sent")

// A room is a log of messages.
type room struct {
	loading sync.Mutex // guards epoch, and is held while the log is fetched
	epoch   int64

	mu    sync.Mutex
	log   []string
	grown chan struct{} // closed when the log changes
}

// advance takes the room to a request's epoch. A higher one means that it has been elsewhere
// meanwhile, so what this pod remembers of it is old. Any of the first requests may come first.
func (r *room) advance(epoch int64, fetch func() ([]string, error)) error {
	r.loading.Lock()
	defer r.loading.Unlock()
	switch {
	case epoch < r.epoch:
		return errLeft
	case epoch == r.epoch:
		return nil
	}
	log, err := fetch()
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.epoch = epoch; len(log) > len(r.log) { // the epoch also rises when this pod has only been unready
		r.log = log
	}
	return nil
}

func (r *room) add(message string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.log = append(r.log, message)
	close(r.grown)
	r.grown = make(chan struct{})
}

func (r *room) read() (log []string, grown <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log, r.grown
}

// follow yields the log from an entry on, and then each new one, until ctx ends.
func (r *room) follow(ctx context.Context, next int) iter.Seq[string] {
	return func(yield func(string) bool) {
		for {
			log, grown := r.read()
			for ; next < len(log); next++ {
				if !yield(log[next]) {
					return
				}
			}
			select {
			case <-grown:
			case <-ctx.Done():
				return
			}
		}
	}
}
