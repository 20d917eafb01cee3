package forward

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

// Defaults for the zero values of [Options].
const (
	DefaultWait         = 30 * time.Second
	DefaultStartTimeout = time.Minute
)

// maxConnections bounds the tunnels that one command asks of an API server.
const maxConnections = 4096

// A Door forwards until it is closed.
type Door struct {
	opts      Options
	addresses []address
	console   *console
	hosts     *hostsFile // nil unless asked for
	routes    []*route

	life        context.Context
	end         context.CancelFunc
	running     sync.WaitGroup
	connections atomic.Int64
}

// Start listens, waits until each target has a pod that can serve, and prints
// kubectl's "Forwarding from" lines. The context bounds only that.
func Start(ctx context.Context, opts Options) (*Door, error) {
	opts.Balance = cmp.Or(opts.Balance, Sticky)
	opts.Wait = cmp.Or(opts.Wait, DefaultWait)
	opts.StartTimeout = cmp.Or(opts.StartTimeout, DefaultStartTimeout)
	if err := opts.Check(); err != nil {
		return nil, err
	}
	d := &Door{opts: opts}
	d.addresses, _ = parseAddresses(opts.Addresses)
	d.life, d.end = context.WithCancel(context.Background())
	for _, target := range opts.Targets {
		d.routes = append(d.routes, newRoute(d, target))
	}
	d.console = newConsole(opts, d.table)
	if err := d.open(ctx); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	d.console.showTable()
	return d, nil
}

// Check reports the first setting that is wrong, or at odds with another, by
// the name of its flag. It does not look at the targets.
func (o *Options) Check() error {
	switch balance := cmp.Or(o.Balance, Sticky); {
	case balance != Sticky && balance != RoundRobin && balance != LeastConn:
		return fmt.Errorf("--balance: %.40q is not %s, %s or %s", balance, Sticky, RoundRobin, LeastConn)
	case o.EachPod && (balance != Sticky || o.Key != ""):
		return errors.New("--each-pod gives every pod its own address, so --balance and --key have nothing to choose; drop one or the other")
	case o.Key != "" && balance != Sticky:
		return fmt.Errorf("--key names one pod, but --balance %s uses all; drop one or the other", balance)
	case o.HostsFile != "" && !o.EachPod:
		return errors.New("--hosts-file holds the names of each pod's address; add --each-pod")
	case o.HostsFile != "" && len(o.Addresses) > 0:
		return errors.New("--hosts-file needs an address for each pod, but with --address they share one; drop one or the other")
	}
	_, err := parseAddresses(o.Addresses)
	return err
}

func (d *Door) open(ctx context.Context) error {
	if d.opts.HostsFile != "" {
		d.hosts = &hostsFile{path: d.opts.HostsFile}
		if err := d.hosts.check(); err != nil {
			return err
		}
	}
	for _, r := range d.routes {
		if err := r.listen(ctx); err != nil {
			return err
		}
	}
	deadline := time.Now().Add(d.opts.StartTimeout)
	for _, r := range d.routes {
		if err := r.announce(ctx, deadline); err != nil {
			return err
		}
	}
	return nil
}

// Addr returns where a target's port is forwarded from, both by their index.
// It is not for a door with [Options.EachPod].
func (d *Door) Addr(target, port int) netip.AddrPort { return d.routes[target].localPorts[port].addr() }

// Close ends every listener and connection, and restores the hosts file.
func (d *Door) Close() error {
	d.end()
	d.running.Wait()
	d.console.close()
	return d.hosts.restore()
}

// accept hands serve each connection to a local port, until the door closes.
func (d *Door) accept(e *localPort, serve func(*net.TCPConn)) {
	for _, l := range e.listeners {
		d.running.Go(func() {
			context.AfterFunc(d.life, func() { _ = l.Close() })
			for d.life.Err() == nil {
				client, err := l.AcceptTCP()
				if err == nil {
					d.admit(client, serve)
				} else if d.life.Err() == nil { // such as a lack of descriptors, which passes
					d.console.problem("accept", "%v", err)
					time.Sleep(100 * time.Millisecond)
				}
			}
		})
	}
}

func (d *Door) admit(client *net.TCPConn, serve func(*net.TCPConn)) {
	if d.connections.Add(1) > maxConnections {
		d.connections.Add(-1)
		d.console.problem("full", "refused a connection: %d are open, which is the limit", maxConnections)
		reset(client)
		return
	}
	d.running.Go(func() {
		defer d.connections.Add(-1)
		serve(client)
	})
}
