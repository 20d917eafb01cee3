//go:build lab && linux

package overload

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"limpet.dev/limpet/test/process"
)

// The process gets a /proc of its own that leads to these files, so the machine's cgroups stay as they are.
func TestTheContainersMemoryLimitIsTaken(t *testing.T) {
	const v1, v2, mib200 = "cgroup cgroup rw,memory", "cgroup2 cgroup2 rw", "209715200\n"
	for name, c := range map[string]struct{ mount, cgroup, file, limit, env, want string }{
		"v1":              {v1, "4:memory:/", "memory.limit_in_bytes", mib200, "", "memory=180MiB .* max-connections=2048"},
		"v2":              {v2, "0::/", "memory.max", mib200, "", "memory=180MiB"},
		"no limit":        {v2, "0::/", "memory.max", "max\n", "", "memory=unlimited"},
		"unreadable":      {v2, "0::/", "memory.max", "much\n", "", "(?s)set GOMEMLIMIT.*memory=unlimited"},
		"GOMEMLIMIT wins": {v2, "0::/", "memory.max", mib200, "64MiB", "memory=64MiB .* max-connections=1146"},
		"GOMEMLIMIT=off":  {v2, "0::/", "memory.max", mib200, "off", "memory=unlimited"},
	} {
		t.Run(name, func(t *testing.T) {
			proc, cgroup := t.TempDir(), t.TempDir()
			process.Check(t, os.Mkdir(filepath.Join(proc, "self"), 0o755))
			for path, text := range map[string]string{
				filepath.Join(proc, "self", "mountinfo"): "2 1 0:1 / " + cgroup + " rw - " + c.mount + "\n",
				filepath.Join(proc, "self", "cgroup"):    c.cgroup + "\n",
				filepath.Join(cgroup, c.file):            c.limit,
			} {
				process.Check(t, os.WriteFile(path, []byte(text), 0o644))
			}
			limpet := process.Start(t, "unshare", "--mount", "sh", "-c", `mount --bind "$0" /proc && exec "$@"`, proc,
				"prlimit", "--nofile=8192", "env", "GOMEMLIMIT="+c.env,
				process.Limpet(t), "serve", "-f", t.TempDir(), "--state-dir", t.TempDir(), "--http=off", "--https=off", "--admin=off", "--control=off")
			limpet.WaitFor("stream-max-flows=")
			if !regexp.MustCompile(c.want).MatchString(limpet.Output()) {
				t.Errorf("want %q in the log:\n%s", c.want, limpet.Output())
			}
		})
	}
}
