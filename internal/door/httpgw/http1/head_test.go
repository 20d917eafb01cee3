package http1

import (
	"bytes"
	"testing"
)

func TestTextSpanStopsAtTheFirstControlCharacter(t *testing.T) {
	for _, filler := range []byte{' ', '!', '~', '\t', 0x80, 0xff} {
		for c := range 256 {
			for at := range 19 {
				b := append(bytes.Repeat([]byte{filler}, 19), '\r')
				want := 19
				if b[at] = byte(c); c < ' ' && c != '\t' || c == 0x7f {
					want = at
				}
				if got := textSpan(b); got != want {
					t.Fatalf("%q: got %d, want %d", b, got, want)
				}
			}
		}
	}
}
