package files

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/test/process"
)

func service(name string, port int) string {
	return fmt.Sprintf("---\napiVersion: v1\nkind: Service\nmetadata:\n  name: %s\nspec:\n  ports:\n    - port: %d\n", name, port)
}

// summary lists a batch as name:port, -name and the codes of its findings.
func summary(batch objects.Batch) string {
	var words []string
	for _, c := range batch.Changes {
		if s, ok := c.Object.(*corev1.Service); ok && len(s.Spec.Ports) > 0 {
			words = append(words, fmt.Sprintf("%s:%d", s.Name, s.Spec.Ports[0].Port))
		} else if c.Object == nil {
			words = append(words, "-"+c.Ref.Name)
		} else {
			words = append(words, c.Ref.Name)
		}
	}
	for _, f := range batch.Findings {
		words = append(words, string(f.Code))
	}
	return strings.Join(words, " ")
}

func write(t *testing.T, path, text string) {
	t.Helper()
	process.Check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	process.Check(t, os.WriteFile(path, []byte(text), 0o600))
}

// A watched is a tree in the working directory, on a clock of the test's.
type watched struct {
	*tree
	t   *testing.T
	now time.Time
}

func watch(t *testing.T, files map[string]string, paths ...string) *watched {
	t.Chdir(t.TempDir())
	for name, text := range files {
		write(t, name, text)
	}
	w := &watched{newTree(paths), t, time.Now()}
	_, err := w.start(w.now)
	process.Check(t, err)
	return w
}

const nothing = "no batch"

// after polls now and after d, as if each file had had an event.
func (w *watched) after(d time.Duration, want string) {
	w.t.Helper()
	for _, f := range w.files {
		f.readAt = time.Time{}
	}
	if batch, news := w.poll(w.now); news {
		w.t.Fatalf("accepted at once: %s", summary(batch))
	}
	w.now = w.now.Add(d)
	got := nothing
	if batch, news := w.poll(w.now); news {
		got = summary(batch)
	}
	if got != want {
		w.t.Fatalf("after %v: got %q, want %q", d, got, want)
	}
}

func TestOnlyWhatChangedIsSent(t *testing.T) {
	w := watch(t, map[string]string{"a.yaml": service("a", 1) + service("b", 1)}, ".")
	write(t, "a.yaml", service("a", 1)+service("b", 2))
	w.after(settleGrown, "b:2")
	write(t, "a.yaml", "# a comment\n"+service("a", 1)+service("b", 2))
	w.after(time.Minute, nothing)
	write(t, "sub/c.YML", service("c", 1))
	for _, ignored := range []string{".a.yaml.swp", "a.yaml~", ".git/x.yaml", "README.md"} {
		write(t, ignored, "{")
	}
	w.after(settleGrown, "c:1")
	write(t, "a.yaml", service("b", 2))
	process.Check(t, os.RemoveAll("sub"))
	w.after(settleCut, "-a -c")
}

func TestASlowSaveTakesNothingAway(t *testing.T) {
	whole := service("a", 8080) + service("b", 8080)
	for cut := range len(whole) {
		w := watch(t, map[string]string{"a.yaml": whole}, "a.yaml")
		write(t, "a.yaml", whole[:cut])
		w.poll(w.now)
		w.now = w.now.Add(settleCut - time.Millisecond)
		if batch, _ := w.poll(w.now); len(batch.Changes) > 0 {
			t.Fatalf("cut at %d: %s", cut, summary(batch))
		}
	}
}

func TestAFileThatNeverRestsTakesEffect(t *testing.T) {
	w := watch(t, map[string]string{"a.yaml": service("a", 1000)}, ".")
	for port := 1001; port < 1100; port++ {
		write(t, "a.yaml", service("a", port))
		w.files["a.yaml"].readAt, w.now = time.Time{}, w.now.Add(settleGrown/2)
		if batch, news := w.poll(w.now); news {
			expectEqual(t, summary(batch), fmt.Sprint("a:", port))
			return
		}
	}
	t.Error("no change was accepted")
}

func TestSaveByRenamingTheOldFile(t *testing.T) {
	w := watch(t, map[string]string{"a.yaml": service("a", 1)}, ".")
	process.Check(t, os.Rename("a.yaml", "a.yaml~"))
	w.after(time.Second, nothing)
	write(t, "a.yaml", service("a", 2))
	w.after(settleGrown, "a:2")
}

func TestTheLastGoodObjectsStay(t *testing.T) {
	w := watch(t, map[string]string{"dir/a.yaml": service("a", 1), "b.txt": service("b", 1)}, "dir", "b.txt")
	write(t, "dir/a.yaml", service("a", 2)+"---\n{")
	w.after(time.Minute, "manifest-syntax")
	write(t, "b.txt", service("b", 2))
	w.after(settleGrown, "b:2 manifest-syntax")
	write(t, "dir/a.yaml", "")
	w.after(time.Minute, "file-empty")
	process.Check(t, os.RemoveAll("dir"))
	process.Check(t, os.Remove("b.txt"))
	w.after(time.Minute, "file-unreadable file-unreadable")
	write(t, "dir/a.yaml", service("a", 3))
	write(t, "b.txt", "# none\n")
	w.after(time.Minute, "a:3 -b")
}

func TestDuplicates(t *testing.T) {
	w := watch(t, map[string]string{"a.yaml": service("a", 1)}, ".", "a.yaml")
	write(t, "b.yaml", service("a", 2))
	w.after(settleGrown, "a:2 duplicate-object")
	if got := w.findings[0].String(); !strings.HasPrefix(got, "a.yaml:2: Service default/a: it is defined again at b.yaml:2, differently") {
		t.Error(got)
	}
	process.Check(t, os.Remove("b.yaml"))
	w.after(settleCut, "a:1")
}

func TestStartFails(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "bad.yaml", service("a", 80000))
	for path, want := range map[string]string{"bad.yaml": "bad.yaml:8: Service default/a", "none.yaml": "none.yaml: ", "-": "standard input cannot be watched"} {
		err := objects.Follow(t.Context(), New([]string{path}, Options{}), func(objects.Batch) { panic("a batch was delivered") })
		if err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", path, err, want)
		}
	}
}

func TestLoad(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "a.yaml", service("a", 1)+"---\n{")
	batch, err := Load([]string{".", "-"}, strings.NewReader(service("b", 2)))
	process.Check(t, err)
	expectEqual(t, summary(batch), "a:1 b:2 manifest-syntax")
	if _, err := Load([]string{"none"}, nil); err == nil {
		t.Error("a missing path is no error")
	}
}

// TestConfigMap lays out and updates a directory as the kubelet does.
func TestConfigMap(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	dir := t.TempDir()
	publish := func(port int) {
		version := fmt.Sprint("..", port)
		write(t, filepath.Join(dir, version, "app.yaml"), service("a", port))
		process.Check(t, os.Symlink(version, filepath.Join(dir, "..data_tmp")))
		process.Check(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
		process.Check(t, os.RemoveAll(filepath.Join(dir, fmt.Sprint("..", port-1))))
	}
	publish(1)
	process.Check(t, os.Symlink("..data/app.yaml", filepath.Join(dir, "app.yaml")))
	process.Check(t, os.Symlink(".", filepath.Join(dir, "loop")))

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var got []string
	process.Check(t, objects.Follow(ctx, New([]string{dir}, Options{}), func(batch objects.Batch) {
		if got = append(got, summary(batch)); len(got) < 3 {
			publish(len(got) + 1)
		} else {
			cancel()
		}
	}))
	if want := []string{"a:1", "a:2", "a:3"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
