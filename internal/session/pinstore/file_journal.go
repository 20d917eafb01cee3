package pinstore

import (
	"bytes"
	"context"
	"encoding/binary"
	"time"

	bolt "go.etcd.io/bbolt"

	"limpet.dev/limpet/internal/session/journal"
)

// journalBucket is made by its first write. Releases that do not know it leave it alone.
var journalBucket = []byte("journal")

// journalReadBytes bounds one read of the journal.
const journalReadBytes = 256 << 10

// A fileJournal shares the commits of the pins, so that it adds no sync to a burst of them.
type fileJournal struct{ file *fileStore }

func placeKey(place uint64) []byte { return binary.BigEndian.AppendUint64(nil, place) }

func (fileJournal) Shared() bool { return false }

func (j fileJournal) change(ctx context.Context, apply func(*bolt.Bucket) error) error {
	return j.file.change(ctx, func(pins *bolt.Bucket) error {
		b, err := pins.Tx().CreateBucketIfNotExists(journalBucket)
		if err != nil {
			return err
		}
		return apply(b)
	})
}

func (j fileJournal) Append(ctx context.Context, records [][]byte, _ time.Duration) error {
	return j.change(ctx, func(b *bolt.Bucket) error {
		for _, data := range records {
			place, err := b.NextSequence()
			if err == nil {
				err = b.Put(placeKey(place), data)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (j fileJournal) Remove(ctx context.Context, places []uint64) error {
	return j.change(ctx, func(b *bolt.Bucket) error {
		for _, place := range places {
			if err := b.Delete(placeKey(place)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (j fileJournal) Read(_ context.Context, after uint64) (records []journal.Stored, generation string, err error) {
	err = j.file.db.View(func(tx *bolt.Tx) error {
		b := tx.Bucket(journalBucket)
		if b == nil {
			return nil
		}
		cursor, size := b.Cursor(), 0
		for k, v := cursor.Seek(placeKey(after + 1)); k != nil && size < journalReadBytes; k, v = cursor.Next() {
			if len(k) == 8 {
				records, size = append(records, journal.Stored{Place: binary.BigEndian.Uint64(k), Data: bytes.Clone(v)}), size+len(v)
			}
		}
		return nil
	})
	return records, "", err
}
