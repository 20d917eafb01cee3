package pinstore

import (
	"bytes"
	"time"

	bolt "go.etcd.io/bbolt"

	"limpet.dev/limpet/affinity"
)

// restore hands each pool its live pins, in the order of their keys. The records
// were checked when the file was opened.
func restore(cursor *bolt.Cursor, pools Pools) {
	now := time.Now()
	live := func(k, v []byte) ([]byte, []byte) {
		for k != nil && !recordExpiry(v).After(now) {
			k, v = cursor.Next()
		}
		return k, v
	}
	for k, v := live(cursor.First()); k != nil; {
		pool := recordPool(k)
		pods := map[string]string{} // so that a name is copied once, and not for each pin
		pools.Pool(string(pool)).RestoreAll(func(yield func(affinity.Pin) bool) {
			for ; k != nil && bytes.Equal(recordPool(k), pool); k, v = live(cursor.Next()) {
				pod, ok := pods[string(v[atPod:])]
				if !ok {
					pod = string(v[atPod:])
					pods[pod] = pod
				}
				if !yield(recordPin(k, v, pod)) {
					return
				}
			}
		})
	}
}
