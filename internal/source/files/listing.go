package files

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A listing is the manifest files under some paths, in order.
type listing struct {
	files  []listed
	dirs   []string // where a change to the files would show
	failed []pathError
	seen   map[string]bool // absolute paths of files, real paths of directories
}

type listed struct {
	path string
	info fs.FileInfo
	// named is set if the user gave this path, and not only its directory.
	named bool
}

// add lists a path that the user named: a file with any name, or a directory.
func (l *listing) add(path string) {
	path = filepath.Clean(path)
	switch info, err := os.Stat(path); {
	case err != nil:
		l.failed = append(l.failed, pathError{path, err})
	case info.IsDir():
		l.addDir(path)
	default:
		l.dirs = append(l.dirs, filepath.Dir(path))
		l.addFile(listed{path, info, true})
	}
}

func (l *listing) firstTime(path string) bool {
	if l.seen == nil {
		l.seen = map[string]bool{}
	}
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	first := !l.seen[path]
	l.seen[path] = true
	return first
}

func (l *listing) addFile(f listed) {
	if l.firstTime(f.path) {
		l.files = append(l.files, f)
	}
}

// addDir follows links, and skips node_modules and hidden names: editors' temporary files, and the
// ..data directories behind a mounted ConfigMap's links.
func (l *listing) addDir(dir string) {
	if target, err := filepath.EvalSymlinks(dir); err == nil && !l.firstTime(target) {
		return
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		l.failed = append(l.failed, pathError{dir, err})
		return
	}
	l.dirs = append(l.dirs, dir)
	for _, entry := range entries {
		name := entry.Name()
		if strings.HasPrefix(name, ".") || name == "node_modules" || entry.Type().IsRegular() && !isManifest(name) {
			continue
		}
		if len(l.files)+len(l.dirs) > maxFiles {
			l.failed = append(l.failed, pathError{dir, fmt.Errorf("more than %d files and directories; name fewer", maxFiles)})
			return
		}
		path := filepath.Join(dir, name)
		switch info, err := os.Stat(path); {
		case errors.Is(err, fs.ErrNotExist): // just removed, or a link to nothing
		case err != nil:
			l.failed = append(l.failed, pathError{path, err})
		case info.IsDir():
			l.addDir(path)
		case info.Mode().IsRegular() && isManifest(name):
			l.addFile(listed{path, info, false})
		}
	}
}

func isManifest(name string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}
