// Package scan finds a key in a body that arrives in pieces. It does no I/O, and keeps
// nothing of the body but the key.
//
// JSON libraries need a whole document in memory, or a goroutine that blocks on a reader.
// An event loop can give them neither, and a key may come after megabytes.
package scan

// MaxValue is the longest value that is read whole. Of a longer one, one more byte is kept.
const MaxValue = 8192

// A Finder looks for one value.
type Finder interface {
	// Feed takes the next piece, and reports whether the search is over.
	Feed(piece []byte) (done bool)
	// Value is empty unless all of the value has been fed. Call it after done, or at the body's end.
	Value() []byte
}

// appendUpTo appends until dst has one byte more than limit.
func appendUpTo(dst, src []byte, limit int) []byte {
	return append(dst, src[:min(len(src), limit+1-len(dst))]...)
}
