package pinstore

import (
	"context"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"

	"limpet.dev/limpet/affinity"
)

const (
	fileTimeout = 2 * time.Second
	// maxGroup bounds the calls that share one commit.
	maxGroup = 1024
	// Expired pins are looked for among reapStep records at a time.
	reapEvery = time.Second
	reapStep  = 20_000
)

// A fileStore answers a write only once it is on disk. Writes that arrive during
// a commit share the next, so a burst of new keys costs a few syncs in all.
type fileStore struct {
	db      *bolt.DB
	changes chan change
	stop    chan struct{}
	writer  sync.WaitGroup
	reapAt  []byte
}

type change struct {
	apply func(*bolt.Bucket) error
	done  chan error
}

func newFileStore(db *bolt.DB) *fileStore {
	s := &fileStore{db: db, changes: make(chan change), stop: make(chan struct{})}
	s.writer.Go(s.write)
	return s
}

func (s *fileStore) start(_ context.Context, _ Cluster, pools Pools, _ func(error, call)) error {
	return s.db.View(func(tx *bolt.Tx) error {
		restore(tx.Bucket(pinsBucket).Cursor(), pools)
		return nil
	})
}

func (s *fileStore) close() error {
	close(s.stop)
	s.writer.Wait()
	return s.db.Close()
}

func liveRecord(b *bolt.Bucket, key []byte) (affinity.Pin, bool) {
	_, pin, err := decodeRecord(key, b.Get(key))
	return pin, err == nil && pin.Expires.After(time.Now())
}

func (s *fileStore) Get(_ context.Context, pool string, key affinity.Key) (pin affinity.Pin, found bool, err error) {
	err = s.db.View(func(tx *bolt.Tx) error {
		pin, found = liveRecord(tx.Bucket(pinsBucket), recordKey(pool, key))
		return nil
	})
	return pin, found, err
}

func (s *fileStore) Put(ctx context.Context, pool string, writes []affinity.Write) ([]affinity.Pin, error) {
	stands := make([]affinity.Pin, len(writes))
	err := s.change(ctx, func(b *bolt.Bucket) error {
		for i, w := range writes {
			key := recordKey(pool, w.Pin.Key)
			stands[i] = w.Pin
			if pin, ok := liveRecord(b, key); ok {
				stands[i] = w.Merge(pin)
			}
			if err := b.Put(key, encodeRecord(key, stands[i])); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return stands, nil
}

func (s *fileStore) Delete(ctx context.Context, pool string, pins []affinity.Pin) error {
	return s.change(ctx, func(b *bolt.Bucket) error {
		for _, pin := range pins {
			key := recordKey(pool, pin.Key)
			if stands, ok := liveRecord(b, key); ok && !stands.Placed.After(pin.Placed) {
				if err := b.Delete(key); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func (s *fileStore) change(ctx context.Context, apply func(*bolt.Bucket) error) error {
	c := change{apply, make(chan error, 1)}
	select {
	case s.changes <- c:
	case <-s.stop:
		return errClosed
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case err := <-c.done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *fileStore) write() {
	reap := time.NewTicker(reapEvery)
	defer reap.Stop()
	for {
		select {
		case <-s.stop:
			return
		case <-reap.C:
			_ = s.reap() // a disk that fails here fails the next write too, which reports it
		case first := <-s.changes:
			s.commit(s.gather(first))
		}
	}
}

func (s *fileStore) gather(first change) []change {
	group := []change{first}
	for len(group) < maxGroup {
		select {
		case c := <-s.changes:
			group = append(group, c)
		default:
			return group
		}
	}
	return group
}

func (s *fileStore) commit(group []change) {
	err := s.db.Update(func(tx *bolt.Tx) error {
		for _, c := range group {
			if err := c.apply(tx.Bucket(pinsBucket)); err != nil {
				return err
			}
		}
		return nil
	})
	for _, c := range group {
		c.done <- err
	}
}

// reap deletes the expired pins among the next few records, so that the file stops growing.
func (s *fileStore) reap() error {
	var expired [][]byte
	now := time.Now()
	err := s.db.View(func(tx *bolt.Tx) error {
		cursor := tx.Bucket(pinsBucket).Cursor()
		k, v := cursor.Seek(s.reapAt)
		for range reapStep {
			if k == nil {
				break
			}
			if !recordExpiry(v).After(now) {
				expired = append(expired, append([]byte(nil), k...))
			}
			k, v = cursor.Next()
		}
		s.reapAt = append([]byte(nil), k...)
		return nil
	})
	if err != nil || len(expired) == 0 {
		return err
	}
	return s.db.Update(func(tx *bolt.Tx) error {
		for _, key := range expired {
			if err := tx.Bucket(pinsBucket).Delete(key); err != nil {
				return err
			}
		}
		return nil
	})
}
