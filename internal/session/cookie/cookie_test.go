package cookie

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"limpet.dev/limpet/affinity"
)

const (
	goldenSecret = "an example secret, 32 bytes long"
	// golden was sealed by another implementation, from the package comment alone.
	golden = "1dHs5pb4dmKK3d1J4ovaufnjyCmGKFNqQIUnhQOgHPPicCOLKRFMhCFkCqd2Fl75JQN2RFzIeF_p5VYj8952qXuRsd4igd6g8R0ZtnPDpdTyRkTBcZlOqag"
)

var session = Session{
	Key:     affinity.Key{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15},
	Ticket:  affinity.Ticket{Pod: 0x1122334455667788, Placed: 1_800_000_000_000_001, Version: 4711},
	Started: 1_800_000_000_000,
	Sealed:  1_800_000_060_000,
}

func keysOf(t testing.TB, secrets ...string) *Keys {
	t.Helper()
	var files []string
	for _, secret := range secrets {
		files = append(files, filepath.Join(t.TempDir(), "secret"))
		if err := os.WriteFile(files[len(files)-1], []byte(secret), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	keys, err := Load(files, "")
	if err != nil {
		t.Fatal(err)
	}
	return keys
}

func TestGoldenValueOpens(t *testing.T) {
	for _, secret := range []string{goldenSecret, goldenSecret + "\r\n"} {
		if got, ok := keysOf(t, secret).For("default/web", "").Open(new(Scratch), []byte(golden)); !ok || got != session {
			t.Errorf("secret %q: got %+v, %v", secret, got, ok)
		}
	}
}

func TestValueIsBoundToSecretPoolAndScope(t *testing.T) {
	keys, w := Random(), new(Scratch)
	seal := keys.For("default/web", "rule")
	value := seal.Append(nil, w, session)
	if got, ok := seal.Open(w, value); !ok || got != session || len(value) != Len {
		t.Fatalf("got %+v, %v from %s", got, ok, value)
	}
	for name, other := range map[string]*Seal{
		"secret": Random().For("default/web", "rule"), "pool": keys.For("other/web", "rule"), "scope": keys.For("default/web", ""),
	} {
		if _, ok := other.Open(w, value); ok {
			t.Errorf("the value opens under another %s", name)
		}
	}
	if got, ok := keys.Open("default/web", string(value)); !ok || got != session {
		t.Errorf("without a scope: got %+v, %v", got, ok)
	}
	if again := seal.Append(nil, w, session); string(again[1:17]) == string(value[1:17]) {
		t.Error("two values share a nonce")
	}
}

func TestEveryChangeIsRefused(t *testing.T) {
	seal, w := keysOf(t, goldenSecret).For("default/web", ""), new(Scratch)
	for i := range Len {
		for c := range 256 {
			seal.Open(w, []byte(golden)) // so that it is remembered
			value := []byte(golden)
			value[i] = byte(c)
			if _, ok := seal.Open(w, value); ok != (string(value) == golden) {
				t.Fatalf("%q: opened is %v", value, ok)
			}
		}
	}
}

func TestRotation(t *testing.T) {
	const newer = "the next secret is this one"
	seal := keysOf(t, newer, goldenSecret).For("default/web", "")
	got, ok := seal.Open(new(Scratch), []byte(golden))
	if !ok || !got.Retired {
		t.Fatalf("old value: got %+v, %v", got, ok)
	}
	if got, ok := keysOf(t, newer).Open("default/web", string(seal.Append(nil, new(Scratch), got))); !ok || got != session {
		t.Errorf("new value: got %+v, %v", got, ok)
	}
}

func TestSecretIsMadeOnce(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	all := make([]*Keys, 8)
	var starts sync.WaitGroup
	for i := range all {
		starts.Go(func() {
			var err error
			if all[i], err = Load(nil, dir); err != nil {
				t.Error(err)
			}
		})
	}
	if starts.Wait(); t.Failed() {
		return
	}
	value := all[0].For("p", "").Append(nil, new(Scratch), session)
	for i, keys := range all {
		if _, ok := keys.Open("p", string(value)); !ok {
			t.Errorf("process %d has another secret", i)
		}
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 1 || entries[0].Name() != SecretFile {
		t.Errorf("the state directory holds %v", entries)
	}
}

func TestBadSecrets(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string]string{"short": "hunter2\n", "long": strings.Repeat("x", maxSecret+1)} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for want, files := range map[string][]string{
		"short: it has 7 bytes and needs at least 16": {filepath.Join(dir, "short")},
		"long: it is longer than 4096 bytes":          {filepath.Join(dir, "long")},
		"missing: ":                                   {filepath.Join(dir, "missing")},
		"more than the limit of 8":                    make([]string, 9),
		"give a writable --state-dir":                 nil,
	} {
		if _, err := Load(files, filepath.Join(dir, "short", "below")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzOpen(f *testing.F) {
	seal := keysOf(f, goldenSecret).For("default/web", "")
	f.Add(golden)
	f.Add("1" + strings.Repeat("\n", Len-1))
	f.Fuzz(func(t *testing.T, value string) {
		if _, ok := seal.Open(new(Scratch), []byte(value)); ok != (value == golden) {
			t.Errorf("%q: opened is %v", value, ok)
		}
	})
}

func BenchmarkOpen(b *testing.B) {
	seal, w := Random().For("default/web", ""), new(Scratch)
	values := [2][]byte{seal.Append(nil, w, session), seal.Append(nil, w, session)}
	for name, mask := range map[string]int{"remembered": 0, "new": 1} {
		b.Run(name, func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				seal.Open(w, values[i&mask])
			}
		})
	}
}
