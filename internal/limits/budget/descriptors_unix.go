//go:build unix

package budget

import (
	"math"
	"syscall"
)

// descriptorLimit is the soft limit, which Go raises to the hard one at start.
func descriptorLimit() int {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur, math.MaxInt32))
}
