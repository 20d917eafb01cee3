package affinity

import (
	"context"
	"errors"
	"slices"
	"time"
)

// flushBatch bounds one call to the store, which requests share.
const flushBatch = 512

// Flush writes to the store what requests did not wait for: renewals, evictions, ends,
// and pins made while the store was away. Call it several times a second, from
// one goroutine; it costs two atomic loads when there is nothing to write. What
// fails is kept for the next call.
func (p *Pool) Flush(ctx context.Context) error {
	return errors.Join(p.flush(ctx, &p.pins), p.flush(ctx, &p.tickets))
}

func (p *Pool) flush(ctx context.Context, t *table) error {
	if !t.hasDirty.Load() {
		return nil
	}
	t.hasDirty.Store(false)
	for {
		writes, evicted := p.takeDirty(t)
		if len(writes) == 0 && len(evicted) == 0 {
			return nil
		}
		err := p.write(ctx, writes)
		if err == nil && len(evicted) > 0 {
			err = p.opts.Store.Delete(ctx, p.name, evicted)
		}
		if err != nil {
			for _, pin := range evicted {
				s := t.lock(pin.Key)
				s.markEvicted(pin)
				s.mu.Unlock()
			}
			t.hasDirty.Store(true)
			return err
		}
		if len(writes) < flushBatch && len(evicted) < flushBatch {
			return nil // under load there is always more
		}
	}
}

// Resync makes the next [Pool.Flush] offer the store every pin. Call it when
// the store may have lost some.
func (p *Pool) Resync() {
	for _, t := range p.tables() {
		for s := range t.all() {
			for key, e := range s.entries {
				s.markDirty(key, &e)
				s.entries[key] = e
			}
			for key, end := range s.ended {
				s.end(key, end.placed, true, p.clock.now())
			}
		}
	}
}

func (p *Pool) takeDirty(t *table) (writes []Write, evicted []Pin) {
	now, listed := p.clock.now(), 0
	for s := range t.all() {
		listed += len(s.dirty)
	}
	writes = make([]Write, 0, min(listed, flushBatch))
	for s := range t.all() {
		for len(s.dirty) > 0 && len(writes) < flushBatch {
			key := s.dirty[0]
			s.dirty = s.dirty[1:]
			e, ok := s.live(key, now)
			if !ok || e.flags&dirty == 0 {
				continue
			}
			e.flags &^= dirty
			s.entries[key] = e
			if e.flags&pending != 0 { // its own write is under way
				continue
			}
			writes = append(writes, p.renewal(key, e))
		}
		if len(writes) < flushBatch && len(evicted) < flushBatch {
			for _, end := range s.takeDirtyEnds() {
				if t.shared {
					writes = append(writes, Write{Pin: end})
				} else {
					evicted = append(evicted, end)
				}
			}
		}
		if len(evicted) < flushBatch {
			evicted = append(evicted, slices.DeleteFunc(s.evicted, func(pin Pin) bool {
				_, returned := s.entries[pin.Key]
				return returned && t.kind == pinTable
			})...)
			s.evicted = nil
		}
	}
	return writes, evicted
}

func (p *Pool) renewal(key Key, e entry) Write {
	w := Write{Pin: p.pin(key, e)}
	if !e.isGuess() { // a store that was rolled back may hold an older pin
		w.Replaces = time.UnixMicro(e.placed - 1)
	}
	return w
}

func (p *Pool) write(ctx context.Context, writes []Write) error {
	if len(writes) == 0 {
		return nil
	}
	stands, err := p.opts.Store.Put(ctx, p.name, writes)
	now := p.clock.now()
	for i, w := range writes {
		switch {
		case w.Pin.Pod == "":
			p.takeEnd(w.Pin, err != nil)
			continue
		case err == nil && stands[i].Pod == "":
			p.takeEnd(stands[i], false)
			continue
		case err == nil && stands[i].Pod != w.Pin.Pod:
			p.notePin(stands[i])
		}
		key := w.Pin.Key
		s := p.tableOf(key).lock(key)
		e, ok := s.entries[key]
		if s.refuses(key, w.Pin.Placed.UnixMicro(), now) || !ok || e.flags&pending != 0 || e.placed != w.Pin.Placed.UnixMicro() {
			s.mu.Unlock() // something newer has happened to the key
			continue
		}
		was := e
		switch {
		case err != nil:
			s.markDirty(key, &e)
		case s.refuses(key, stands[i].Placed.UnixMicro(), now):
		case !p.defend(s, &e, stands[i], now):
			p.adopt(s, &e, stands[i], now)
		}
		s.entries[key] = e
		s.unlockClosing(key, e.pod)
		// A move that another replica made is that one's to count.
		switch {
		case was.flags&unsaved != 0 && e.pod != was.pod:
			p.report(key, was.pod, stands[i].Pod, CauseConflict)
		case was.flags&defended != 0 && err == nil && stands[i].Placed.Equal(w.Pin.Placed):
			p.report(key, 0, w.Pin.Pod, CauseConflict)
		}
	}
	return err
}
