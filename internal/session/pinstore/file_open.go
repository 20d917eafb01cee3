package pinstore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// lockWait lets a replica that is being replaced finish closing the file.
const lockWait = time.Second

type newerFormatError int

func (e newerFormatError) Error() string {
	return fmt.Sprintf("it has format %d, and this release reads up to %d", int(e), fileFormat)
}

func openFile(path string) (*fileStore, error) {
	db, err := openChecked(path)
	var newer newerFormatError
	var denied *fs.PathError
	switch {
	case err == nil:
		return newFileStore(db), nil
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, fmt.Errorf("pin file %s is locked by another process; stop that one, or share pins between replicas through valkey://", path)
	case errors.As(err, &newer):
		return nil, fmt.Errorf("pin file %s was written by a newer Limpet (%w) and is untouched; upgrade, or name another file", path, err)
	case errors.As(err, &denied):
		return nil, fmt.Errorf("pin file %s cannot be opened: %w", path, err)
	default:
		return nil, fmt.Errorf("pin file %s is corrupt or not Limpet's (%w) and is untouched; restore it, or move it away to start without pins", path, err)
	}
}

func openChecked(path string) (*bolt.DB, error) {
	if info, err := os.Stat(path); err == nil && info.Size() > 0 && !info.IsDir() {
		if err := check(path, info.Size()); err != nil {
			return nil, err
		}
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: lockWait, FreelistType: bolt.FreelistMapType})
	if err != nil {
		return nil, err
	}
	err = db.Update(func(tx *bolt.Tx) error {
		if tx.Bucket(metaBucket) != nil {
			return nil
		}
		meta, err := tx.CreateBucket(metaBucket)
		if err != nil {
			return err
		}
		_, err = tx.CreateBucket(pinsBucket)
		return errors.Join(err, meta.Put(formatKey, []byte(strconv.Itoa(fileFormat))))
	})
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// check reads the whole file without the right to write, before anything can change it.
func check(path string, size int64) (err error) {
	// bbolt trusts its pages: on a damaged one it panics, or reads beyond its mapping.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a page is damaged: %.100v", cause)
		}
	}()
	db, err := bolt.Open(path, 0, &bolt.Options{ReadOnly: true, Timeout: lockWait})
	if err != nil {
		return err
	}
	defer db.Close()
	return db.View(func(tx *bolt.Tx) error {
		if tx.Size() > size {
			return fmt.Errorf("it has %d of its %d bytes", size, tx.Size())
		}
		if err := checkRecords(tx); err != nil {
			return err
		}
		var first error
		for err := range tx.Check() {
			if first == nil {
				first = err
			}
		}
		return first
	})
}

func checkRecords(tx *bolt.Tx) error {
	if name, _ := tx.Cursor().First(); name == nil {
		return nil // its first process ended before it wrote anything
	}
	meta, pins := tx.Bucket(metaBucket), tx.Bucket(pinsBucket)
	if meta == nil {
		return errors.New("it holds other data")
	}
	switch format, _ := strconv.Atoi(string(meta.Get(formatKey))); {
	case format > fileFormat:
		return newerFormatError(format)
	case format < 1 || pins == nil:
		return errors.New("its header is damaged")
	}
	return pins.ForEach(checkRecord)
}
