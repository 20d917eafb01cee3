package pinstore

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// goldenNotice is a key of format 1, a time to live and a value.
func goldenNotice(t *testing.T) (lines []string) {
	t.Helper()
	data, err := os.ReadFile("testdata/format-1.valkey")
	if err != nil {
		t.Fatal(err)
	}
	return strings.Split(strings.TrimSpace(string(data)), "\n")
}

func TestValkeyFormat1(t *testing.T) {
	l, lines := newLayout("limpet", 0), goldenNotice(t)
	if diff := cmp.Diff(lines, []string{l.key("default/web", goldenPin.Key), "3600000", encodeValue(goldenPin)}); diff != "" || l.channel != "limpet:1:changes:0" {
		t.Error(diff, l.channel)
	}
	n, err := l.parseNotice(strings.Join(lines, "\n"))
	if left := time.Until(n.pin.Expires); err != nil || n.pool != "default/web" || left > time.Hour || left < 50*time.Minute {
		t.Fatalf("got %+v, %v", n, err)
	}
	n.pin.Expires = goldenPin.Expires
	if diff := cmp.Diff(goldenPin, n.pin); diff != "" {
		t.Error(diff)
	}
}

func TestAddresses(t *testing.T) {
	for spec, want := range map[string]string{
		"valkey://db":                                   "valkey://db:6379 [db:6379]  0 false ",
		"valkeys://u:p%40ss@db:1/3":                     "valkeys://db:1 [db:1] u:p@ss 3 true ",
		"redis://pass@[::1]:7":                          "redis://[::1]:7 [[::1]:7] :pass 0 false ",
		"valkey://a?addr=b:26379&master_set=m&prefix=x": "valkey://a:26379 [a:26379 b:26379]  0 false m",
	} {
		a, err := parseAddress(spec, "")
		c := a.client
		login := strings.TrimSuffix(c.Username+":"+c.Password, ":")
		if got := fmt.Sprintf("%s %v %s %d %t %s", a.name, c.InitAddress, login, c.SelectDB, c.TLSConfig != nil, c.Sentinel.MasterSet); err != nil || got != want {
			t.Errorf("%s: got %q, %v; want %q", spec, got, err, want)
		}
	}
}

func TestABadAddressNeverShowsItsPassword(t *testing.T) {
	for _, spec := range []string{
		"valkey://u:hunter2%zz@db", "valkey://u:hunter2/x@db", "valkey://hunter2:1/x@db", "valkey://hunter2#x@db", "valkey://hunter2?x@db",
		"valkey://:hunter2@db/x", "valkey://:hunter2@db?hunter2", "valky://:hunter2@db", "valkey:hunter2@db", "valkey://:hunter2@db?timeout=hunter2",
	} {
		if _, err := Open(spec, options()); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", spec, err)
		}
	}
}

func FuzzNotice(f *testing.F) {
	l := newLayout("limpet", 0)
	f.Add(l.key("default/web", goldenPin.Key) + "\n5\n" + encodeValue(goldenPin))
	f.Fuzz(func(t *testing.T, text string) {
		n, err := l.parseNotice(text)
		if err != nil || n.pin.Pod == "" {
			return
		}
		again, err := l.parseNotice(l.key(n.pool, n.pin.Key) + "\n5\n" + encodeValue(n.pin))
		if again.pin.Expires = n.pin.Expires; err != nil || again.pool != n.pool || !cmp.Equal(again.pin, n.pin) {
			t.Errorf("%+v became %+v, %v", n, again, err)
		}
	})
}

func FuzzAddress(f *testing.F) {
	f.Add("db:6379/1?prefix=a&timeout=1s")
	f.Fuzz(func(t *testing.T, rest string) {
		if strings.Contains(rest, "hunter2") {
			return
		}
		if a, err := parseAddress("valkey://u:hunter2@"+rest, ""); strings.Contains(fmt.Sprint(a.name, err), "hunter2") {
			t.Errorf("the password shows: %s, %v", a.name, err)
		}
	})
}
