// Package process is the harness of tests and benchmarks. It runs their child
// processes, sees to it that none outlives them, and waits for conditions.
package process

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"time"

	"limpet.dev/limpet/test/tools"
)

// A Process is a running child. It is killed when its test ends, and the end of its
// output is logged if the test failed.
type Process struct {
	t      T
	name   string
	cmd    *exec.Cmd
	output *transcript
	done   chan struct{}
}

// Command prepares a program, given by its path or by a name for [tools.Path].
func Command(t T, name string, args ...string) *exec.Cmd {
	t.Helper()
	if filepath.Base(name) == name {
		name = tools.Path(t, name)
	}
	cmd := exec.Command(name, args...)
	cmd.Env = tools.Env()
	return cmd
}

// Start starts a [Command].
func Start(t T, name string, args ...string) *Process {
	t.Helper()
	return StartCmd(t, Command(t, name, args...))
}

// StartCmd starts cmd, and captures the streams that cmd does not redirect. The child
// does not inherit a namespace that only the calling thread has entered: use nsenter.
func StartCmd(t T, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, name: filepath.Base(cmd.Path), cmd: cmd, output: new(transcript), done: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = p.output
	}
	if cmd.Stderr == nil {
		cmd.Stderr = p.output
	}
	cmd.WaitDelay = 10 * time.Second // a grandchild may hold the pipes
	dieWithParent(cmd)
	started := make(chan error)
	go func() {
		// To the kernel, the parent is this thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.done)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // ProcessState has the outcome
		}
	}()
	if err := <-started; err != nil {
		t.Fatalf("starting %s: %v", p.name, err)
	}
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			t.Logf("last output of %s (pid %d):\n%s", p.name, p.Pid(), p.output.tail())
		}
	})
	return p
}

// Run runs a [Command] to its end and returns its standard output. The test fails if
// the program does.
func Run(t T, name string, args ...string) string {
	t.Helper()
	return RunCmd(t, Command(t, name, args...))
}

// RunCmd is [Run] for a prepared command. It sets no time limit: builds are slow.
func RunCmd(t T, cmd *exec.Cmd) string {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, &stdout, &stderr)
	}
	return stdout.String()
}

// Pid returns the child's process id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Output returns what the child has written so far, or its last megabytes.
func (p *Process) Output() string { return p.output.String() }

// Exited reports whether the child has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// WaitFor waits until the output matches a regular expression, and returns the first
// match followed by its groups.
func (p *Process) WaitFor(pattern string) []string {
	p.t.Helper()
	re := regexp.MustCompile(pattern)
	var match []string
	Eventually(p.t, p.name+" to print "+pattern, func() bool {
		p.t.Helper()
		exited := p.Exited()
		text := p.Output()
		if !exited {
			text = text[:strings.LastIndexByte(text, '\n')+1] // half a line could match wrongly
		}
		if match = re.FindStringSubmatch(text); match == nil && exited {
			p.t.Fatalf("%s ended (%v) without printing %s", p.name, p.cmd.ProcessState, pattern)
		}
		return match != nil
	})
	return match
}

// WaitForPort waits until a TCP address accepts connections.
func (p *Process) WaitForPort(addr string) {
	p.t.Helper()
	Eventually(p.t, p.name+" to open "+addr, func() bool {
		if p.Exited() {
			p.t.Fatalf("%s ended (%v) without opening %s", p.name, p.cmd.ProcessState, addr)
		}
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
}

// Listening returns the address that `limpet serve` opened for a door, once it is ready.
func (p *Process) Listening(door string) string {
	p.t.Helper()
	p.WaitFor(`msg=ready`)
	return p.WaitFor(`msg=listening door=` + door + ` addr=(\S+)`)[1]
}

// Signal sends the child a signal.
func (p *Process) Signal(sig os.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(sig); err != nil {
		p.t.Fatalf("sending %v to %s: %v", sig, p.name, err)
	}
}

// Wait waits for the child's end and returns its exit status, or -1 after a signal.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(Patience):
		p.t.Fatalf("%s is still running after %v", p.name, Patience)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Stop sends SIGTERM, where there is such a thing, and waits as [Process.Wait] does.
func (p *Process) Stop() int {
	p.t.Helper()
	if err := p.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		p.Kill()
	}
	return p.Wait()
}

// Kill ends the child at once, as a crash does.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // it may have ended already
	<-p.done
}
