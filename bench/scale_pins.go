//go:build linux

package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/bench/rig"
)

// pinnedRows have Limpet load the large pool's pins from a file: ten million would
// take minutes to make by requests.
func pinnedRows(b *rig.B, estates bySize[*estate], pins int) {
	fronts := bySize[*httpFront]{}
	files := bySize[string]{1: estates[1].writePinFile(b, pins), 10: estates[10].writePinFile(b, 10*pins)}
	startRows(b, "pins-", linear, min(b.Repeats, 3), func(times int) (took time.Duration, rss int64) {
		if fronts[times] != nil {
			fronts[times].Kill()
		}
		fronts[times], took = estates[times].serve(b, "--pins=file:"+files[times], fmt.Sprint("--max-pins=", times*pins))
		return took, fronts[times].RSS()
	})
	b.Row(rig.Row{Name: "pins-request", Unit: requestUnit, Targets: flat, Contenders: bothSizes(func(b *rig.B, times int) rig.Trial {
		return costOf(withoutRepeats(b, fronts[times], func() httpSession {
			i := rand.IntN(times * pins)
			return sessionOn(i, estates[times].pinnedPod(i))
		}))
	})})
	b.Row(rig.Row{Name: "pins-change", Unit: changeUnit, Targets: flat, Contenders: bothSizes(func(b *rig.B, times int) rig.Trial {
		return changeToTraffic(b, estates[times], fronts[times])
	})})
}

// pinnedPod is hardly ever the hash's, so a request that missed its pin would fail.
func (e *estate) pinnedPod(session int) *affinity.Pod { return &e.pods[session%len(e.pods)] }

// writePinFile pins the first n sessions, in the format that docs/pins.md gives.
func (e *estate) writePinFile(b *rig.B, n int) (path string) {
	type pin struct {
		key     affinity.Key
		session int32
	}
	pins := make([]pin, n)
	for i := range pins {
		pins[i] = pin{sessionKey(i), int32(i)}
	}
	slices.SortFunc(pins, func(x, y pin) int { return bytes.Compare(x.key[:], y.key[:]) }) // bbolt is quick only at appending

	path = filepath.Join(b.TempDir(), "pins.db")
	db, err := bolt.Open(path, 0o600, &bolt.Options{NoSync: true, NoGrowSync: true, InitialMmapSize: 200 * n})
	b.Check(err)
	defer func() { b.Check(errors.Join(db.Sync(), db.Close())) }()
	b.Check(db.Update(func(tx *bolt.Tx) error {
		meta, err := tx.CreateBucket([]byte("limpet"))
		if err != nil {
			return err
		}
		return meta.Put([]byte("format"), []byte("1"))
	}))

	pool, castagnoli, now := []byte(e.namespace+"/app"), crc32.MakeTable(crc32.Castagnoli), time.Now()
	fields := binary.BigEndian.AppendUint64(nil, uint64(now.Add(24*time.Hour).UnixMilli()))
	fields = binary.BigEndian.AppendUint64(fields, uint64(now.UnixMicro()))
	fields = append(binary.BigEndian.AppendUint64(fields, 0), 1) // no version; established
	for chunk := range slices.Chunk(pins, 10_000) {
		b.Check(db.Update(func(tx *bolt.Tx) error {
			bucket, err := tx.CreateBucketIfNotExists([]byte("pins"))
			for i := 0; err == nil && i < len(chunk); i++ {
				key := slices.Concat(pool, chunk[i].key[:])
				value := slices.Concat(make([]byte, 4), fields, []byte(e.pinnedPod(int(chunk[i].session)).Name))
				binary.BigEndian.PutUint32(value, crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, value[4:]))
				bucket.FillPercent = 1
				err = bucket.Put(key, value)
			}
			return err
		}))
	}
	return path
}
