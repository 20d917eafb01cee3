package affinity

import (
	"testing"
	"unsafe"
)

// The 150 bytes that a pin may take leave no room for a larger entry.
func TestAnEntryTakes24Bytes(t *testing.T) {
	if size := unsafe.Sizeof(entry{}); size > 24 {
		t.Errorf("it takes %d", size)
	}
}
