package cookie

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

const (
	// SecretFile is the name of the secret that [Load] makes in the state directory.
	SecretFile = "cookie-secret"

	minSecret = 16
	maxSecret = 4096
	// maxSecrets bounds the work that a forged value costs.
	maxSecrets = 8
)

// Keys seal values under the first of some secrets, and open them under any.
// They are safe for concurrent use.
type Keys struct {
	secrets [][]byte
	aeads   []cipher.AEAD
}

// Load reads the secrets in secretFiles, the newest first. Without any it uses
// the one in stateDir, which it makes if need be.
func Load(secretFiles []string, stateDir string) (*Keys, error) {
	if len(secretFiles) > maxSecrets {
		return nil, fmt.Errorf("%d cookie secrets are more than the limit of %d: drop the oldest", len(secretFiles), maxSecrets)
	}
	if len(secretFiles) == 0 {
		path, err := ensureSecret(stateDir)
		if err != nil {
			return nil, fmt.Errorf("cannot keep a cookie secret in %q: %w; give a writable --state-dir, or --cookie-secret-file", stateDir, err)
		}
		secretFiles = []string{path}
	}
	keys := &Keys{}
	for _, path := range secretFiles {
		secret, err := readSecret(path)
		if err != nil {
			return nil, fmt.Errorf("cookie secret %s: %w; make one with: openssl rand -base64 32", path, err)
		}
		keys.add(secret)
	}
	return keys, nil
}

// Random returns keys whose values no other process can open.
func Random() *Keys {
	keys := &Keys{}
	keys.add([]byte(rand.Text()))
	return keys
}

func (k *Keys) add(secret []byte) {
	k.secrets = append(k.secrets, secret)
	k.aeads = append(k.aeads, must(cipher.NewGCMWithRandomNonce(must(aes.NewCipher(derive(secret, "limpet cookie 1"))))))
}

// Derive returns a key of 32 bytes for each secret, in their order. It says nothing of the keys with other labels.
func (k *Keys) Derive(label string) (keys [][]byte) {
	for _, secret := range k.secrets {
		keys = append(keys, derive(secret, label))
	}
	return keys
}

func derive(secret []byte, label string) []byte {
	return must(hkdf.Key(sha256.New, secret, nil, label, 32))
}

// must is for calls that fail only on sizes, which are constants here.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func readSecret(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err) // the caller names the path
	}
	defer f.Close()
	secret, err := io.ReadAll(io.LimitReader(f, maxSecret+1))
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	if len(secret) > maxSecret {
		return nil, fmt.Errorf("it is longer than %d bytes", maxSecret)
	}
	// One replica's copy may end in a newline and another's not.
	if secret = bytes.TrimSpace(secret); len(secret) < minSecret {
		return nil, fmt.Errorf("it has %d bytes and needs at least %d", len(secret), minSecret)
	}
	return secret, nil
}

// ensureSecret publishes by a link, which unlike a rename fails if the name is
// taken: processes that start together agree, and none reads half a file.
func ensureSecret(dir string) (string, error) {
	if dir == "" {
		return "", errors.New("there is no state directory")
	}
	path := filepath.Join(dir, SecretFile)
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return path, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	f, err := os.CreateTemp(dir, "."+SecretFile+"-*")
	if err != nil {
		return "", err
	}
	defer os.Remove(f.Name())
	_, err = f.WriteString(rand.Text() + rand.Text() + "\n")
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return "", err
	}
	switch err := os.Link(f.Name(), path); {
	case err == nil, errors.Is(err, fs.ErrExist):
		return path, nil
	default: // some volumes have no links
		return path, os.Rename(f.Name(), path)
	}
}
