package appheader

import (
	"fmt"
	"strings"
	"testing"

	"limpet.dev/limpet/internal/door/httpgw/message"
)

func parse(lines ...string) (Wishes, error) {
	var h message.Header
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		h.Add([]byte(name), []byte(value))
	}
	return Parse(h)
}

var cases = map[string]string{
	`Limpet-Claim: "a\"b"`:                             `{[{a"b }] false [] false }`,
	`limpet-claim: "a";pod="p";x, b|Limpet-Claim: "c"`: `{[{a p} {b } {c }] false [] false }`,
	`Limpet-Claim: %"caf%c3%a9", :aGk=:`:               `{[{café } {hi }] false [] false }`,
	`Limpet-Release: ?1, "a"`:                          `{[] true [a] false }`,
	`Limpet-Release: ?0`:                               `{[] false [] false }`,
	`Limpet-Replay: elsewhere, later=1`:                `{[] false [] true }`,
	`Limpet-Replay: elsewhere=?0`:                      `{[] false [] false }`,
	`Limpet-Replay: pod="app-3"`:                       `{[] false [] true app-3}`,
	`Limpet_Claim: "a"|Limpet-Replay: `:                `{[] false [] false }`,

	`Limpet-Claim: "secret`:  `Limpet-Claim: it is not a structured field; write "room-7" or "room-7";pod="app-3"`,
	`Limpet-Claim: 007`:      `Limpet-Claim: a value is not a string`,
	`Limpet-Claim: ("a")`:    `Limpet-Claim: a value is not a string`,
	`Limpet-Claim: "a";pod`:  `Limpet-Claim: a value is not a string`,
	`Limpet-Release: ""`:     `Limpet-Release: a value is empty`,
	`Limpet-Replay: app-3`:   `Limpet-Replay: it does not say where; write elsewhere or pod="app-3"`,
	`Limpet-Replay: pod=(a)`: `Limpet-Replay: a value is not a string`,

	`Limpet-Claim: a` + strings.Repeat(", a", MaxValues): `Limpet-Claim: it has more than 16 values`,
	`Limpet-Claim: a` + strings.Repeat("a", 8192):        `Limpet-Claim: a value is empty, or longer than 8192 bytes`,
}

func TestParse(t *testing.T) {
	for lines, want := range cases {
		w, err := parse(strings.Split(lines, "|")...)
		got := fmt.Sprint(w)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("%.60s: got %s, want %s", lines, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for line := range cases {
		_, value, _ := strings.Cut(line, ": ")
		f.Add(value[:min(len(value), 100)])
	}
	f.Fuzz(func(t *testing.T, value string) {
		for _, name := range []string{message.LimpetClaim, message.LimpetRelease, message.LimpetReplay} {
			w, err := parse(name + ": " + value)
			if n := len(w.Claims) + len(w.Releases); n > MaxValues || err != nil && (n > 0 || w.Replay || w.ReleaseOwn) {
				t.Errorf("%s: got %+v and %v", name, w, err)
			}
		}
	})
}
