package clients

import (
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"strings"
	"sync/atomic"
	"time"

	"limpet.dev/limpet/test/netlab"
	"limpet.dev/limpet/test/process"
	"limpet.dev/limpet/test/tools"
)

// A Client is a machine that can reach every address of the lab.
type Client struct {
	Addr, Addr6 netip.Addr
	name        string
	ns          netlab.Namespace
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
		clients = append(clients, &Client{netip.MustParseAddr(v4 + "2"), netip.MustParseAddr(v6 + "2"), name, netlab.Named(t, name)})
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
	err = c.ns.Do(func() error {
		conn, err = net.DialTimeout(network, addr, time.Minute)
		return err
	})
	if err != nil {
		return nil, err
	}
	return conn, conn.SetDeadline(time.Now().Add(process.Patience))
}
