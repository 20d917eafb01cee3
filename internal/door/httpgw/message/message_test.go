package message

import "testing"

func TestEqualFoldFoldsOnlyTheLettersOfASCII(t *testing.T) {
	for pair := range 1 << 16 {
		a, b := byte(pair>>8), byte(pair)
		if got := EqualFold([]byte{a}, string([]byte{b})); got != (Lower(a) == Lower(b)) {
			t.Errorf("%q and %q: got %v", a, b, got)
		}
	}
}
