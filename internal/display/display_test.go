package display

import "testing"

func TestACellCannotBreakItsTable(t *testing.T) {
	got := Table([][]string{{"POD", "STATE"}, {"a\tb\nc\x1b[2J", "ready\xff"}}, 2)
	if want := "POD        STATE\na b c\ufffd[2J  ready\ufffd\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
