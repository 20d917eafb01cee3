package pinstore

import (
	"bytes"
	"encoding/hex"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	bolt "go.etcd.io/bbolt"

	"limpet.dev/limpet/affinity"
)

func tempPins(t *testing.T) string { return filepath.Join(t.TempDir(), "pins.db") }

func TestFileContract(t *testing.T) { contract(t, "file:"+tempPins(t)) }

// goldenPin is the one pin in the golden files of format 1.
var goldenPin = affinity.Pin{
	Key: affinity.ValueKey([]byte("room-42")), Pod: "default/web-1", Version: 4711, Established: true,
	Placed: epoch, Expires: time.UnixMilli(2_100_000_000_000),
}

func goldenFile(t *testing.T) (path string, data []byte) {
	t.Helper()
	data, err := os.ReadFile("testdata/format-1.db")
	if err != nil {
		t.Fatal(err)
	}
	path = tempPins(t)
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path, data
}

func TestFileOfFormat1Opens(t *testing.T) {
	path, data := goldenFile(t)
	r := start(t, "file:"+path)
	got, _, err := r.Get(t.Context(), "default/web", goldenPin.Key)
	if diff := cmp.Diff(goldenPin, got); err != nil || diff != "" {
		t.Error(err, diff)
	}
	if loaded, _ := r.pools.Pool("default/web").Lookup(goldenPin.Key); loaded.Pod != goldenPin.Pod {
		t.Errorf("loaded %+v", loaded)
	}
	if record := encodeRecord(recordKey("default/web", goldenPin.Key), goldenPin); !bytes.Contains(data, record) {
		t.Errorf("format 1 is no longer written: %s", hex.EncodeToString(record))
	}
}

func edit(t *testing.T, path string, change func(*bolt.Tx) error) {
	t.Helper()
	db, err := bolt.Open(path, 0o600, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	if err := db.Update(change); err != nil {
		t.Fatal(err)
	}
}

func refusedUntouched(t *testing.T, path, want string) {
	t.Helper()
	before, _ := os.ReadFile(path)
	_, err := Open("file:"+path, options())
	if err == nil || !strings.Contains(err.Error(), path) || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want the path and %q", err, want)
	}
	if after, _ := os.ReadFile(path); !bytes.Equal(before, after) {
		t.Error("the file was changed")
	}
}

func TestABadFileIsNamedAndLeftUntouched(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{
		"text":        func([]byte) []byte { return bytes.Repeat([]byte("not a database\n"), 5000) },
		"tiny":        func([]byte) []byte { return []byte("x") },
		"cut short":   func(b []byte) []byte { return b[:3*4096] },
		"flipped bit": func(b []byte) []byte { return bytes.ReplaceAll(b, []byte("web-1"), []byte("web-3")) },
		"noise": func(b []byte) []byte {
			_, _ = rand.NewChaCha8([32]byte{1}).Read(b[2*4096:])
			return b
		},
	} {
		t.Run(name, func(t *testing.T) {
			path, data := goldenFile(t)
			if err := os.WriteFile(path, damage(data), 0o600); err != nil {
				t.Fatal(err)
			}
			refusedUntouched(t, path, "corrupt")
		})
	}
	t.Run("newer", func(t *testing.T) {
		path, _ := goldenFile(t)
		edit(t, path, func(tx *bolt.Tx) error { return tx.Bucket(metaBucket).Put(formatKey, []byte("2")) })
		refusedUntouched(t, path, "newer Limpet")
	})
	t.Run("another program's", func(t *testing.T) {
		path := tempPins(t)
		edit(t, path, func(tx *bolt.Tx) error { _, err := tx.CreateBucket([]byte("orders")); return err })
		refusedUntouched(t, path, "other data")
	})
	t.Run("locked", func(t *testing.T) {
		path, _ := goldenFile(t)
		start(t, "file:"+path)
		refusedUntouched(t, path, "locked")
	})
}

func TestExpiredPinsLeaveTheFile(t *testing.T) {
	path := tempPins(t)
	s, err := openFile(path)
	if err != nil {
		t.Fatal(err)
	}
	old := pin(1, "a", 0)
	old.Expires = time.Now().Add(-time.Second)
	if _, err := s.Put(t.Context(), "p", []affinity.Write{{Pin: old}, {Pin: pin(2, "a", 0)}}); err != nil {
		t.Fatal(err)
	}
	close(s.stop)
	s.writer.Wait()
	defer s.db.Close()
	if err := s.reap(); err != nil {
		t.Fatal(err)
	}
	_ = s.db.View(func(tx *bolt.Tx) error {
		if n := tx.Bucket(pinsBucket).Stats().KeyN; n != 1 {
			t.Errorf("%d records, want 1", n)
		}
		return nil
	})
}

func FuzzRecord(f *testing.F) {
	k := recordKey("default/web", goldenPin.Key)
	f.Add(k, encodeRecord(k, goldenPin))
	f.Fuzz(func(t *testing.T, k, v []byte) {
		if pool, pin, err := decodeRecord(k, v); err == nil && !bytes.Equal(recordKey(pool, pin.Key), k) {
			t.Errorf("%x became %q and %s", k, pool, pin.Key)
		}
	})
}
