package scan

import (
	"bytes"
	"encoding/base64"
	"strings"
	"testing"
)

func TestClaim(t *testing.T) {
	const payload = "eyJ0IjoiYWNtZSJ9" // {"t":"acme"}
	for authorization, want := range map[string]string{
		"Bearer h." + payload + ".s":   "acme",
		"bearer  h." + payload + ".":   "acme",
		"Bearer h.eyJ0IjogN30=.s":      "7",
		"Bearer h." + payload:          "",
		"Bearer h.!" + payload + ".s":  "",
		"Bearer h.eyJ0IjoiYWNt.s":      "",
		"Basic h." + payload + ".s":    "",
		"Bearer " + payload + ".e30.s": "",
		"":                             "",
	} {
		if got := new(Field).Claim(NewPath("t"), []byte(authorization)); string(got) != want {
			t.Errorf("%s: got %q, want %q", authorization, got, want)
		}
	}
}

// A token's claim is the field of its payload, however long that is.
func FuzzClaim(f *testing.F) {
	f.Add([]byte(`{"t":"acme"}`))
	f.Add([]byte(`{"pad":"` + strings.Repeat("?", 180) + `","t":"a\u00e9"}`))
	f.Add([]byte("Bearer a.b.c"))
	f.Fuzz(func(t *testing.T, claims []byte) {
		var token, whole Field
		path := NewPath("t")
		token.Claim(path, claims)
		whole.Reset(path)
		whole.Feed(claims)
		got := token.Claim(path, []byte("Bearer h."+base64.URLEncoding.EncodeToString(claims)+".s"))
		if !bytes.Equal(got, whole.Value()) {
			t.Errorf("got %q, want %q", got, whole.Value())
		}
	})
}
