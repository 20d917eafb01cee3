// Package htpasswd checks passwords against the hashes that htpasswd and nginx use.
package htpasswd

import (
	"crypto/sha1"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/GehirnInc/crypt"
	"github.com/GehirnInc/crypt/apr1_crypt"
	"github.com/GehirnInc/crypt/md5_crypt"
	"github.com/GehirnInc/crypt/sha256_crypt"
	"github.com/GehirnInc/crypt/sha512_crypt"
	"golang.org/x/crypto/bcrypt"
)

// These bound the work of one check to about a second.
const (
	MaxPassword = 256
	maxCost     = 14
	maxRounds   = 1_000_000
)

var (
	crypters  = map[string]func() crypt.Crypter{"apr1": apr1_crypt.New, "1": md5_crypt.New, "5": sha256_crypt.New, "6": sha512_crypt.New}
	cryptForm = regexp.MustCompile(`^\$(apr1|1|5|6)\$(?:rounds=(\d+)\$)?[^$]{1,16}\$[./0-9A-Za-z]{22,86}$`)
)

// Check says why no password can match a hash. The error does not quote it.
func Check(hash string) error {
	_, err := parse(hash)
	return err
}

// Matches reports whether the password has that hash. It may be slow by design.
func Matches(hash, password string) bool {
	matches, err := parse(hash)
	return err == nil && len(password) <= MaxPassword && matches([]byte(password))
}

func parse(hash string) (matches func(password []byte) bool, err error) {
	if m := cryptForm.FindStringSubmatch(hash); m != nil {
		if rounds, err := strconv.Atoi("0" + m[2]); err != nil || rounds > maxRounds {
			return nil, fmt.Errorf("it has more than %d rounds", maxRounds)
		}
		return func(p []byte) bool {
			// The library's Verify misreads a short salt that follows rounds.
			got, err := crypters[m[1]]().Generate(p, []byte(hash[:strings.LastIndexByte(hash, '$')]))
			return err == nil && subtle.ConstantTimeCompare([]byte(got), []byte(hash)) == 1
		}, nil
	}
	if cost, err := bcrypt.Cost([]byte(hash)); err == nil {
		if cost > maxCost {
			return nil, fmt.Errorf("its bcrypt cost is above %d", maxCost)
		}
		return func(p []byte) bool { return bcrypt.CompareHashAndPassword([]byte(hash), p) == nil }, nil
	}
	switch scheme, rest, _ := strings.Cut(hash, "}"); scheme {
	case "{PLAIN":
		return func(p []byte) bool { return subtle.ConstantTimeCompare(p, []byte(rest)) == 1 }, nil
	case "{SHA", "{SSHA":
		if b, err := base64.StdEncoding.DecodeString(rest); err == nil && len(b) >= sha1.Size {
			return func(p []byte) bool {
				sum := sha1.Sum(append(p, b[sha1.Size:]...))
				return subtle.ConstantTimeCompare(sum[:], b[:sha1.Size]) == 1
			}, nil
		}
	}
	return nil, errors.New("it is not bcrypt, $apr1$, $1$, $5$, $6$, {SHA}, {SSHA} or {PLAIN}")
}
