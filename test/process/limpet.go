package process

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"

	"github.com/rogpeppe/go-internal/lockedfile"

	"limpet.dev/limpet/test/tools"
)

// Root returns the top directory of the checkout.
func Root(t T) string {
	t.Helper()
	if errRoot != nil {
		t.Fatalf("%v", errRoot)
	}
	return root
}

// Found at start, since tests may change directory.
var root, errRoot = findRoot()

func findRoot() (string, error) {
	dir, err := os.Getwd()
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("run this inside Limpet's checkout")
}

// Limpet returns the path of the limpet binary: $LIMPET_BIN, or one built from the
// checkout, once for all the packages under test.
func Limpet(t T) string {
	t.Helper()
	if path := os.Getenv("LIMPET_BIN"); path != "" {
		return path
	}
	path, err := build()
	if err != nil {
		t.Fatalf("building limpet: %v", err)
	}
	return path
}

var build = sync.OnceValues(func() (string, error) {
	if errRoot != nil {
		return "", errRoot
	}
	// Listing the sources makes go test forget a cached result when they change.
	for _, dir := range []string{"affinity", "cmd", "internal"} {
		_ = filepath.WalkDir(filepath.Join(root, dir), func(string, fs.DirEntry, error) error { return nil })
	}
	dir := filepath.Join(tools.Cache(), "build", fmt.Sprintf("%.6x", sha256.Sum256([]byte(root))))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	unlock, err := lockedfile.MutexAt(filepath.Join(dir, "lock")).Lock()
	if err != nil {
		return "", err
	}
	defer unlock()
	path := filepath.Join(dir, "limpet")
	if runtime.GOOS == "windows" {
		path += ".exe"
	}
	cmd := exec.Command("go", "build", "-ldflags=-w", "-o", path, "./cmd/limpet")
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, out)
	}
	return path, nil
})
