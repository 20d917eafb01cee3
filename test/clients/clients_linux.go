package clients

import (
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netns"

	"limpet.dev/limpet/test/process"
	"limpet.dev/limpet/test/tools"
)

// Range and Range6 hold every client's addresses.
const (
	Range  = "10.201.0.0/16"
	Range6 = "fd00:10:201::/48"
)

// A Client is a machine that can reach every address of the lab.
type Client struct {
	Addr, Addr6 netip.Addr
	name        string
}

var made atomic.Int32

// New makes n clients. The program must have called cluster.Main.
func New(t process.T, n int) []*Client {
	t.Helper()
	ip := func(script string, flags ...string) {
		cmd := process.Command(t, "ip", append(flags, "-batch", "-")...)
		cmd.Stdin = strings.NewReader(script)
		process.RunCmd(t, cmd)
	}
	var clients []*Client
	for range n {
		i := made.Add(1)
		name, v4, v6 := fmt.Sprint("client-", i), fmt.Sprintf("10.201.%d.", i), fmt.Sprintf("fd00:10:201:%d::", i)
		fill := strings.NewReplacer("{name}", name, "{v4}", v4, "{v6}", v6).Replace
		ip(fill(`netns add {name}
			link add {name} type veth peer name eth0 netns {name}
			addr add {v4}1/24 dev {name}
			addr add {v6}1/64 dev {name} nodad
			link set {name} up`))
		t.Cleanup(func() { ip(fill("netns del {name}")) })
		ip(fill(`link set lo up
			addr add {v4}2/24 dev eth0
			addr add {v6}2/64 dev eth0 nodad
			link set eth0 up
			route add default via {v4}1
			route add default via {v6}1`), "-netns", name)
		clients = append(clients, &Client{netip.MustParseAddr(v4 + "2"), netip.MustParseAddr(v6 + "2"), name})
	}
	return clients
}

// Command prepares a program to run on the client.
func (c *Client) Command(t process.T, program string, args ...string) *exec.Cmd {
	cmd := process.Command(t, program, args...)
	cmd.Args = append([]string{"ip", "netns", "exec", c.name, cmd.Path}, args...)
	cmd.Path = tools.Path(t, "ip")
	return cmd
}

// Dial connects from the client to an IP address and port.
func (c *Client) Dial(network, addr string) (conn net.Conn, err error) {
	ns, err := netns.GetFromName(c.name)
	if err != nil {
		return nil, err
	}
	defer ns.Close()
	runtime.LockOSThread()
	home, err := netns.Get()
	if err != nil {
		runtime.UnlockOSThread()
		return nil, err
	}
	defer home.Close()
	// The thread goes home, since ending it would kill the children that it started.
	defer func() {
		if netns.Set(home) == nil {
			runtime.UnlockOSThread()
		}
	}()
	if err := netns.Set(ns); err != nil {
		return nil, err
	}
	if conn, err = net.DialTimeout(network, addr, time.Minute); err != nil {
		return nil, err
	}
	return conn, conn.SetDeadline(time.Now().Add(process.Patience))
}
