package forward

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"
)

// maxHostsFile leaves room for the longest lists of blocked sites.
const maxHostsFile = 64 << 20

// A hostsFile holds lines for each target, each marked with its ID. Other lines
// are never touched, and what a killed run left is replaced by the next. A nil
// hostsFile does nothing.
type hostsFile struct {
	path string

	mu  sync.Mutex
	ids map[string]bool
}

// check finds out whether the file can be edited before anything is promised.
func (h *hostsFile) check() error {
	return h.edit(func(text string) string { return text })
}

func (h *hostsFile) set(id string, lines []string) error {
	if h == nil {
		return nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ids == nil {
		h.ids = map[string]bool{}
	}
	h.ids[id] = true
	return h.edit(func(text string) string { return withLines(text, id, lines) })
}

func (h *hostsFile) restore() error {
	if h == nil || h.ids == nil {
		return nil
	}
	return h.edit(func(text string) string {
		for id := range h.ids {
			text = withLines(text, id, nil)
		}
		return text
	})
}

// withLines replaces the lines marked with id. They go last, but before a last
// line that lacks its end, so that removing them gives back the same bytes.
func withLines(text, id string, lines []string) string {
	mark, newline := fmt.Sprintf(" # limpet forward %+q", id), "\n"
	if strings.Contains(text, "\r\n") {
		newline = "\r\n"
	}
	var b strings.Builder
	end := strings.LastIndexByte(text, '\n') + 1
	for line := range strings.Lines(text[:end]) {
		if !strings.HasSuffix(strings.TrimRight(line, "\r\n"), mark) {
			b.WriteString(line)
		}
	}
	for _, line := range lines {
		b.WriteString(line + mark + newline)
	}
	return b.String() + text[end:]
}

// edit writes in place: the file may be a mount point, and has an owner and labels to keep.
func (h *hostsFile) edit(change func(string) string) (err error) {
	defer func() {
		if errors.Is(err, os.ErrPermission) {
			err = fmt.Errorf("%w; run as an administrator, or drop the flag and add the printed lines yourself", err)
		}
		if err != nil {
			err = fmt.Errorf("--hosts-file: %w", err)
		}
	}()
	f, err := os.OpenFile(h.path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > maxHostsFile {
		return fmt.Errorf("%s is not a regular file of at most %d MiB", h.path, maxHostsFile>>20)
	}
	defer h.lock()()
	old, err := io.ReadAll(f)
	if err != nil {
		return err
	}
	text := change(string(old))
	if text == string(old) {
		return nil
	}
	if _, err := f.WriteAt([]byte(text), 0); err != nil { // such as a full disk
		_, _ = f.WriteAt(old, 0)
		return errors.Join(err, f.Truncate(int64(len(old))))
	}
	return f.Truncate(int64(len(text)))
}

// lock keeps two commands that start together from losing each other's lines.
// A lock that outlasts any edit is a dead command's.
func (h *hostsFile) lock() (unlock func()) {
	path := h.path + ".limpet-lock"
	for deadline := time.Now().Add(2 * time.Second); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if err := os.Mkdir(path, 0o700); !errors.Is(err, os.ErrExist) {
			break
		}
	}
	return func() { _ = os.Remove(path) }
}
