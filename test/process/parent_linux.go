package process

import (
	"os/exec"
	"syscall"
)

// dieWithParent covers a test that panics or times out, whose cleanups never run.
func dieWithParent(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
}
