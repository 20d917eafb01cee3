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
	b       *B
	helpers []*process.Process
}

// StartProxy starts a program on the reserved core. All else runs on the other cores.
func (b *B) StartProxy(program string, args ...string) *Proxy {
	return b.StartProxyCmd(process.Command(b, program, args...))
}

// StartProxyCmd is [B.StartProxy] for a prepared command.
func (b *B) StartProxyCmd(cmd *exec.Cmd) *Proxy {
	taskset := tools.Path(b, "taskset")
	cores := strconv.Itoa(b.run.proxyCPU)
	for cpu := range b.run.proxyCPU {
		if b.AllCores && b.run.allCPUs.IsSet(cpu) {
			cores += "," + strconv.Itoa(cpu)
		}
	}
	cmd.Args = append([]string{taskset, "-c", cores, cmd.Path}, cmd.Args[1:]...)
	cmd.Path = taskset
	return &Proxy{Process: process.StartCmd(b, cmd), b: b}
}

// Include moves a process that works for the proxy to the proxy's core, and counts its
// CPU time and memory as the proxy's.
func (p *Proxy) Include(helper *process.Process) {
	var core unix.CPUSet
	core.Set(p.b.run.proxyCPU)
	p.b.Check(confine(helper.Pid(), core))
	p.helpers = append(p.helpers, helper)
}

// MoveToLoad takes a process off the reserved core, and out of the measurement.
func (p *Proxy) MoveToLoad() {
	cores := p.b.run.allCPUs
	cores.Clear(p.b.run.proxyCPU)
	p.b.Check(confine(p.Pid(), cores))
}

func (p *Proxy) counted() []*process.Process {
	return append([]*process.Process{p.Process}, p.helpers...)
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
	return Sample{Value: work / cpu.Seconds(), Rate: work / wall.Seconds(), RSS: p.RSS(), Anonymous: p.Anonymous()}
}

// CPU returns the time that all the proxy's threads have run, in user space and kernel.
func (p *Proxy) CPU() (total time.Duration) {
	for _, each := range p.counted() {
		var ts unix.Timespec
		clock := int32(^each.Pid()<<3 | 2) // as clock_getcpuclockid makes it
		if err := unix.ClockGettime(clock, &ts); err != nil {
			p.b.Fatalf("reading the CPU time of a process that may have ended: %v", err)
		}
		total += time.Duration(ts.Nano())
	}
	return total
}

// RSS returns the proxy's resident memory in bytes.
func (p *Proxy) RSS() int64 { return p.resident("VmRSS") }

// Anonymous returns the part of that which no file backs.
func (p *Proxy) Anonymous() int64 { return p.resident("RssAnon") }

func (p *Proxy) resident(field string) (total int64) {
	for _, each := range p.counted() {
		kB, err := strconv.ParseInt(procField(fmt.Sprintf("/proc/%d/status", each.Pid()), field+`:\s*(\d+)`), 10, 64)
		if err != nil {
			p.b.Fatalf("the process has ended")
		}
		total += kB << 10
	}
	return total
}

func procField(path, pattern string) string {
	text, _ := os.ReadFile(path)
	if match := regexp.MustCompile(pattern).FindSubmatch(text); match != nil {
		return string(match[1])
	}
	return ""
}

// reserveCPU takes one core from this process, and so from the children it will start.
func reserveCPU(set unix.CPUSet) (cpu int, err error) {
	if set.Count() < 2 {
		return 0, errors.New("benchmarks need two cores: one for the proxy, one for the load")
	}
	for cpu = 1023; !set.IsSet(cpu); {
		cpu--
	}
	set.Clear(cpu)
	runtime.GOMAXPROCS(set.Count())
	return cpu, confine(os.Getpid(), set)
}

// confine keeps all threads of a process to a set of cores.
func confine(pid int, set unix.CPUSet) error {
	for range 2 { // the second pass finds threads that began during the first
		threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
		if err != nil {
			return err
		}
		for _, thread := range threads {
			id, _ := strconv.Atoi(thread.Name())
			if err := unix.SchedSetaffinity(id, &set); err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
		}
	}
	return nil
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
