// Package tools finds the outside programs that lab tests and benchmarks run.
// The script fetch, beside this file, installs them.
package tools

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// T is what this package needs of a test or a benchmark.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Cache returns the directory that fetch fills: $LIMPET_TOOLS, or limpet/tools in
// the user's cache directory.
func Cache() string {
	if dir := os.Getenv("LIMPET_TOOLS"); dir != "" {
		return dir
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		dir = os.TempDir()
	}
	return filepath.Join(dir, "limpet", "tools")
}

// Find returns the path of a program: the fetched one, else the one on PATH.
func Find(name string) (string, error) {
	path := filepath.Join(Cache(), "bin", name)
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	path, err := exec.LookPath(name)
	if err != nil {
		return "", fmt.Errorf("%s is neither in %s nor on PATH: run test/tools/fetch", name, filepath.Join(Cache(), "bin"))
	}
	return path, nil
}

// Path is [Find] for a test, which fails if the program is missing.
func Path(t T, name string) string {
	t.Helper()
	path, err := Find(name)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return path
}

// Env returns this process's environment with the fetched programs first on PATH,
// for children that look up programs themselves, as kube-proxy does nft.
func Env() []string {
	return append(os.Environ(), "PATH="+filepath.Join(Cache(), "bin")+string(os.PathListSeparator)+os.Getenv("PATH"))
}
