//go:build lab

package release

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

const tag = "v0.9.9"

// Without a network, no tool can publish anything or lean on a download.
func TestMain(m *testing.M) {
	if out, err := exec.Command("go", "mod", "download").CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "go mod download: %v\n%s", err, out)
		os.Exit(1)
	}
	cluster.Main(m)
}

// in runs a program in a directory, with more of an environment.
func in(t *testing.T, dir string, env []string, name string, args ...string) string {
	t.Helper()
	cmd := process.Command(t, name, args...)
	cmd.Dir, cmd.Env = dir, append(cmd.Env, env...)
	return process.RunCmd(t, cmd)
}

func clone(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	process.Run(t, "git", "clone", "--quiet", "--no-tags", "file://"+process.Root(t), dir)
	process.Run(t, "git", "-C", dir, "tag", tag)
	return dir
}

func read(t *testing.T, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// runDemo gives the binary an empty directory and home, and nothing on PATH.
func runDemo(t *testing.T, binary string) {
	t.Helper()
	cmd := exec.Command(binary, "demo")
	cmd.Dir = t.TempDir()
	cmd.Env = []string{"HOME=" + cmd.Dir}
	if out := process.RunCmd(t, cmd); !strings.Contains(out, "Limpet") {
		t.Errorf("the demo printed:\n%s", out)
	}
}

func TestInstallFromClone(t *testing.T) {
	source, bin := clone(t), t.TempDir()
	// The release's flags, so as to share what it compiles.
	in(t, source, []string{"GOBIN=" + bin, "CGO_ENABLED=0"}, "go", "install", "-trimpath", "./cmd/limpet")
	if err := os.RemoveAll(source); err != nil {
		t.Fatal(err)
	}
	runDemo(t, filepath.Join(bin, "limpet"))
}

func TestArchives(t *testing.T) {
	const url = "https://example.com/download"
	source := clone(t)
	process.Run(t, "git", "-C", source, "remote", "set-url", "origin", "https://example.com/example/limpet.git")
	in(t, source, []string{"RELEASE_URL=" + url}, "goreleaser", "release", "--skip=publish,announce", "--timeout=35m")
	dist := filepath.Join(source, "dist")
	if out := in(t, dist, nil, "sha256sum", "--check", "checksums.txt"); strings.Count(out, ": OK") != 5 {
		t.Errorf("want five archives:\n%s", out)
	}

	var krew struct {
		Spec struct {
			Version   string
			Platforms []struct{ URI, SHA256, Bin string }
		}
	}
	if err := yaml.Unmarshal(read(t, dist, "krew", "limpet.yaml"), &krew); err != nil {
		t.Fatal(err)
	}
	if krew.Spec.Version != tag || len(krew.Spec.Platforms) != 5 {
		t.Errorf("the krew manifest has %+v", krew.Spec)
	}
	for _, p := range krew.Spec.Platforms {
		sum := fmt.Sprintf("%x", sha256.Sum256(read(t, dist, strings.TrimPrefix(p.URI, url+"/"))))
		if sum != p.SHA256 || strings.HasSuffix(p.Bin, ".exe") != strings.Contains(p.URI, "windows") {
			t.Errorf("krew has %+v, but the archive's sum is %s", p, sum)
		}
	}

	bin := t.TempDir()
	in(t, bin, nil, "tar", "xzf", filepath.Join(dist, "limpet_"+tag[1:]+"_linux_"+runtime.GOARCH+".tar.gz"))
	read(t, bin, "LICENSE")
	if err := os.RemoveAll(source); err != nil {
		t.Fatal(err)
	}
	limpet := filepath.Join(bin, "limpet")
	runDemo(t, limpet)
	if size := len(read(t, limpet)) >> 20; size > 42 {
		t.Errorf("the binary has %d MiB. If text/template or another lookup of methods by name is reachable, the linker keeps them all", size)
	}

	// As krew installs it.
	if err := os.Symlink(limpet, filepath.Join(bin, "kubectl-limpet")); err != nil {
		t.Fatal(err)
	}
	path := []string{"PATH=" + bin + ":" + os.Getenv("PATH")}
	if out := in(t, bin, path, "kubectl", "limpet", "version"); !strings.HasPrefix(out, "limpet "+tag+" go") {
		t.Errorf("kubectl limpet version: %s", out)
	}
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		if script := process.Run(t, limpet, "completion", shell); !strings.Contains(script, "__complete") {
			t.Errorf("the %s completion does not ask limpet:\n%.200s", shell, script)
		}
	}
	if out := process.Run(t, limpet, "__complete", "forw"); !strings.HasPrefix(out, "forward\t") {
		t.Errorf("forw completes to %q", out)
	}
}
