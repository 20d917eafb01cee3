package budget

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// AdoptContainerLimit makes nine tenths of the cgroup's memory limit Go's, unless
// GOMEMLIMIT is set. The last tenth is for sockets and the program itself.
func AdoptContainerLimit() error {
	if os.Getenv("GOMEMLIMIT") != "" {
		return nil
	}
	limit, err := memlimit.FromCgroup()
	for _, none := range []error{memlimit.ErrNoLimit, memlimit.ErrNoCgroup, memlimit.ErrCgroupsNotSupported, fs.ErrNotExist} {
		if errors.Is(err, none) {
			return nil
		}
	}
	if err != nil {
		return fmt.Errorf("reading the cgroup: %w", err)
	}
	debug.SetMemoryLimit(int64(min(limit, Unlimited) / 10 * 9))
	return nil
}
