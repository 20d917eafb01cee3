//go:build linux

package rig

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"limpet.dev/limpet/test/process"
	"limpet.dev/limpet/test/tools"
)

// A Proxy is a process under measurement, alone on its core. Its children are not counted.
type Proxy struct {
	*process.Process
	b *B
}

// StartProxy starts a program on the reserved core. All else runs on the other cores.
func (b *B) StartProxy(program string, args ...string) *Proxy {
	return b.StartProxyCmd(process.Command(b, program, args...))
}

// StartProxyCmd is [B.StartProxy] for a prepared command.
func (b *B) StartProxyCmd(cmd *exec.Cmd) *Proxy {
	taskset := tools.Path(b, "taskset")
	cmd.Args = append([]string{taskset, "-c", strconv.Itoa(b.run.proxyCPU), cmd.Path}, cmd.Args[1:]...)
	cmd.Path = taskset
	return &Proxy{process.StartCmd(b, cmd), b}
}

// Measure runs load, which returns how much work was done. The sample's value is that
// work per second of the proxy's CPU time.
func (p *Proxy) Measure(load func() (work float64)) Sample {
	cpu, start := p.CPU(), time.Now()
	work := load()
	wall, cpu := time.Since(start), p.CPU()-cpu
	if work <= 0 || cpu <= 0 {
		p.b.Fatalf("%v units of work in %v of CPU time", work, cpu)
	}
	return Sample{Value: work / cpu.Seconds(), Rate: work / wall.Seconds(), RSS: p.RSS()}
}

// CPU returns the time that all the proxy's threads have run, in user space and kernel.
func (p *Proxy) CPU() time.Duration {
	var ts unix.Timespec
	clock := int32(^p.Pid()<<3 | 2) // as clock_getcpuclockid makes it
	if err := unix.ClockGettime(clock, &ts); err != nil {
		p.b.Fatalf("reading the CPU time of a process that may have ended: %v", err)
	}
	return time.Duration(ts.Nano())
}

// RSS returns the proxy's resident memory in bytes.
func (p *Proxy) RSS() int64 {
	kB, err := strconv.ParseInt(procField(fmt.Sprintf("/proc/%d/status", p.Pid()), `VmRSS:\s*(\d+)`), 10, 64)
	if err != nil {
		p.b.Fatalf("the process has ended")
	}
	return kB << 10
}

func procField(path, pattern string) string {
	text, _ := os.ReadFile(path)
	if match := regexp.MustCompile(pattern).FindSubmatch(text); match != nil {
		return string(match[1])
	}
	return ""
}

// reserveCPU takes one core from this process, and so from the children it will start.
func reserveCPU() (cpu int, err error) {
	var set unix.CPUSet
	if err := unix.SchedGetaffinity(0, &set); err != nil {
		return 0, err
	}
	if set.Count() < 2 {
		return 0, errors.New("benchmarks need two cores: one for the proxy, one for the load")
	}
	for cpu = 1023; !set.IsSet(cpu); {
		cpu--
	}
	set.Clear(cpu)
	runtime.GOMAXPROCS(set.Count())
	for range 2 { // the second pass finds threads that began during the first
		threads, err := os.ReadDir("/proc/self/task")
		if err != nil {
			return 0, err
		}
		for _, thread := range threads {
			id, _ := strconv.Atoi(thread.Name())
			if err := unix.SchedSetaffinity(id, &set); err != nil && !errors.Is(err, unix.ESRCH) {
				return 0, err
			}
		}
	}
	return cpu, nil
}

// raiseFileLimit lets children have as many descriptors as Go takes for itself.
func raiseFileLimit() error {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	limit.Cur = limit.Max
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
}

func describeMachine() string {
	return fmt.Sprintf("%d cores of %s, Linux %s, %s", runtime.NumCPU(), procField("/proc/cpuinfo", `model name\s*: (.*)`),
		procField("/proc/sys/kernel/osrelease", `^(\d+\.\d+)`), runtime.Version())
}
