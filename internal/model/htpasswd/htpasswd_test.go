package htpasswd

import (
	"strings"
	"testing"
)

// These come from OpenSSL and libxcrypt.
var hashes = []string{
	"$apr1$EBBP65aC$ZdIJQ9Q35cebU3CPczK0R0",
	"$1$MCfM62Kd$TFCCSd5pVy.3oqkC7bfUm/",
	"$5$grh8RWyK4S9qe/9H$abNQBWRzBEl7ifrRHqXYxzG/dUgRSIc/MXPiWX.jxG3",
	"$6$YvHcWDvRIALV9Bu7$jgcyf3TkR092HjsOoMffwDKFWJKRT1mK2Sy83NkvGwNLhGyUzb7YIl3QtUR2pcfFdWMhtYk0sGZY/Cq6ZFYd91",
	"$6$rounds=1000$abcdefgh$Xh.7.kL3HzhnviFlsn40n4gUrDaYioIIiDlHiWZorP18.1JsnixO1BkqKbso/o60j4iwJz6yRdVGlrUTIYtXT/",
	"$2y$04$abcdefghijklmnopqrstuu/LVz6MZlItEy42I2juLihZ66HnQx/cy",
	"{SHA}W8r/fyL/UzygmbNAjq2HbA67qac=",
	"{SSHA}hN5uxFJUEWCPg56kk42tnVCdJ61zYWx0",
	"{PLAIN}open sesame",
}

func TestMatches(t *testing.T) {
	for _, hash := range hashes {
		if err := Check(hash); err != nil || !Matches(hash, "open sesame") {
			t.Errorf("%s refuses its password: %v", hash, err)
		}
		for _, wrong := range []string{"", "open sesam", "open sesame ", hash, strings.Repeat("x", MaxPassword+1)} {
			if Matches(hash, wrong) {
				t.Errorf("%s takes %q", hash, wrong)
			}
		}
	}
}

func TestUnusableHashes(t *testing.T) {
	for hash, want := range map[string]string{
		"":                                  "not bcrypt",
		"rl0uE8Sd2OcPo":                     "not bcrypt",
		"{SHA}c2hvcnQ=":                     "not bcrypt",
		"$2y$31$" + strings.Repeat("a", 53): "cost is above 14",
		"$6$rounds=999999999$salt$" + strings.Repeat("a", 86): "more than 1000000 rounds",
	} {
		if err := Check(hash); err == nil || !strings.Contains(err.Error(), want) || Matches(hash, hash) {
			t.Errorf("%q: got %v, want %q", hash, err, want)
		}
	}
}

func FuzzCheck(f *testing.F) {
	for _, hash := range hashes {
		f.Add(hash)
	}
	f.Fuzz(func(t *testing.T, hash string) {
		if Check(hash) == nil && len(hash) < 50 && hash[0] == '$' && Matches(hash, "no seed has this") {
			t.Errorf("%q takes a wrong password", hash)
		}
	})
}
