//go:build unix

package forward

import (
	"os"

	"golang.org/x/sys/unix"
)

// canDraw reports whether this job is not in the background of a shell.
func canDraw(terminal *os.File) bool {
	foreground, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	own, _ := unix.Getpgid(0)
	return err != nil || foreground == own
}
