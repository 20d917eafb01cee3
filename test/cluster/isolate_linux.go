package cluster

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const stageVariable = "LIMPET_LAB_STAGE"

// Isolate runs this program again in new network and mount namespaces, and exits as
// that run does. Only the second run returns from it. There, nothing can reach or
// change the host's network, and what `ip netns add` makes ends with the program.
// Without root it needs user namespaces.
func Isolate() error {
	switch os.Getenv(stageVariable) {
	case "":
		return rerun()
	case "new":
		if err := configureNetwork(); err != nil {
			return fmt.Errorf("setting up the lab's network: %w", err)
		}
	}
	isolated = true
	return os.Setenv(stageVariable, "ready") // a program may start itself as a helper
}

func rerun() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), stageVariable+"=new")
	attr := &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET, Unshareflags: unix.CLONE_NEWNS, Pdeathsig: unix.SIGKILL}
	if os.Geteuid() != 0 {
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	cmd.SysProcAttr = attr
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM, unix.SIGQUIT)
	runtime.LockOSThread() // Pdeathsig watches this thread
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("making a network namespace, which needs root or user namespaces: %w", err)
	}
	go func() {
		for sig := range signals {
			_ = cmd.Process.Signal(sig)
		}
	}()
	_ = cmd.Wait()
	os.Exit(cmd.ProcessState.ExitCode())
	return nil
}

func configureNetwork() error {
	if links, err := netlink.LinkList(); err != nil {
		return err
	} else if up := firstUp(links); up != "" {
		return fmt.Errorf("%s is up, so this is no new namespace: unset %s", up, stageVariable)
	}
	lo, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	errs := []error{netlink.LinkSetUp(lo)}
	for node, ranges := range map[netip.Addr][]netip.Prefix{NodeIP: {PodRange, ClientRange}, NodeIP6: {PodRange6, ClientRange6}} {
		errs = append(errs, netlink.AddrAdd(lo, &netlink.Addr{IPNet: ipNet(netip.PrefixFrom(node, node.BitLen())), Flags: unix.IFA_F_NODAD}))
		for _, r := range ranges {
			errs = append(errs, netlink.RouteAdd(&netlink.Route{
				LinkIndex: lo.Attrs().Index, Dst: ipNet(r), Src: node.AsSlice(),
				Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_LOCAL, Scope: netlink.SCOPE_HOST,
			}))
		}
	}
	// IPv6 does not take a local route as leave to bind.
	errs = append(errs, os.WriteFile("/proc/sys/net/ipv6/ip_nonlocal_bind", []byte("1"), 0))
	if os.MkdirAll("/run/netns", 0o755) == nil {
		errs = append(errs, unix.Mount("tmpfs", "/run/netns", "tmpfs", 0, ""))
	}
	return errors.Join(errs...)
}

func firstUp(links []netlink.Link) string {
	for _, link := range links {
		if link.Attrs().Flags&net.FlagUp != 0 {
			return link.Attrs().Name
		}
	}
	return ""
}

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}
