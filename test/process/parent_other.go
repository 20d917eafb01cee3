//go:build !linux

package process

import "os/exec"

func dieWithParent(*exec.Cmd) {}
