package forward

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
)

// maxAliases is how many addresses a /24 has to give.
const maxAliases = 254

// An aliasTable gives each of a route's pods an alias: local addresses that lead to
// it alone. Aliases are never closed. A pod with a name of its own in DNS keeps
// its alias through any absence; the alias of another passes to its successor.
// One goroutine at a time uses an aliasTable.
type aliasTable struct {
	route   *route
	block   [4]byte // 127.x.y.0, unless the pods share addresses
	shared  bool
	byIndex [maxAliases]*alias
}

type alias struct {
	pod        atomic.Pointer[Pod]
	localPorts []*localPort
}

func (s *alias) podName() string { return s.pod.Load().Name }

// open chooses between addresses and ports, and assigns them to the first pods.
func (g *aliasTable) open() error {
	d := g.route.door
	// The same target has the same addresses in every run, so hosts lines stay true.
	for h := xxhash.Sum64String(g.route.ID); ; h++ {
		g.block = [4]byte{127, byte(1 + h>>8%254), byte(h)}
		if !slices.ContainsFunc(d.routes, func(r *route) bool { return r != g.route && r.aliases.block == g.block }) {
			break
		}
	}
	if g.shared = len(d.opts.Addresses) > 0; !g.shared {
		if e, err := bind(g.addresses(0), Port{}); err == nil {
			e.close()
		} else if first := g.addresses(0)[0].ip; d.hosts != nil {
			return fmt.Errorf("--hosts-file needs an address for each pod, and this system has no %v; add it and the next ones, as in: sudo ifconfig lo0 alias %[1]v", first)
		} else {
			g.shared = true
		}
	}
	_, err := g.assignAll(g.route.pods())
	return err
}

func (g *aliasTable) addresses(index int) []address {
	if g.shared {
		return g.route.door.addresses
	}
	ip := g.block
	ip[3] = byte(index + 1)
	return []address{{ip: netip.AddrFrom4(ip)}}
}

// stride returns the least step from one pod's ports to the next's at which no two meet.
func stride(ports []Port) int {
	for step := 1; ; step++ {
		meets := func(a Port) bool {
			return slices.ContainsFunc(ports, func(b Port) bool {
				gap := int(b.Local) - int(a.Local)
				return a.Local != 0 && gap > 0 && gap%step == 0 && gap/step < maxAliases
			})
		}
		if !slices.ContainsFunc(ports, meets) {
			return step
		}
	}
}

// ordinal returns the alias that a StatefulSet's pod would like, or -1.
func ordinal(pod Pod) int {
	n, err := strconv.Atoi(pod.Name[strings.LastIndexByte(pod.Name, '-')+1:])
	if err != nil || n >= maxAliases {
		return -1
	}
	return n
}

func returns(pod Pod) bool { return pod.Hostname != "" || ordinal(pod) >= 0 }

// assignAll gives every pod an alias, and returns the aliases that have a new pod.
func (g *aliasTable) assignAll(pods []Pod) (changed []*alias, err error) {
	var unassigned []Pod
	for _, pod := range pods {
		if g.find(pod.Name) < 0 && !pod.Terminating {
			unassigned = append(unassigned, pod)
		}
	}
	// Those that want a certain alias choose first.
	slices.SortStableFunc(unassigned, func(a, b Pod) int { return min(ordinal(b), 0) - min(ordinal(a), 0) })
	for _, pod := range unassigned {
		s, assignErr := g.assign(pod, pods)
		if assignErr == nil {
			changed = append(changed, s)
		} else if err == nil {
			err = fmt.Errorf("%s has no local address: %w", pod.Name, assignErr)
		}
	}
	for _, pod := range pods { // a name made of the pod's address changes with it
		if i := g.find(pod.Name); i >= 0 && !slices.Equal(g.byIndex[i].pod.Load().Hosts, pod.Hosts) {
			g.byIndex[i].pod.Store(&pod)
			changed = append(changed, g.byIndex[i])
		}
	}
	return changed, err
}

func (g *aliasTable) find(name string) int {
	return slices.IndexFunc(g.byIndex[:], func(s *alias) bool { return s != nil && s.podName() == name })
}

func (g *aliasTable) assign(pod Pod, pods []Pod) (*alias, error) {
	unused := func(s *alias) bool {
		return s != nil && !returns(*s.pod.Load()) &&
			!slices.ContainsFunc(pods, func(p Pod) bool { return p.Name == s.podName() && !p.Terminating })
	}
	index := ordinal(pod)
	if index < 0 || g.byIndex[index] != nil {
		if index = slices.IndexFunc(g.byIndex[:], unused); index >= 0 {
			g.byIndex[index].pod.Store(&pod)
			return g.byIndex[index], nil
		}
		if index = slices.Index(g.byIndex[:], nil); index < 0 {
			return nil, fmt.Errorf("--each-pod serves %d pods of a target at most", maxAliases)
		}
	}

	r, s := g.route, &alias{}
	s.pod.Store(&pod)
	for _, port := range r.Ports {
		e, err := g.bind(index, port)
		if err != nil {
			for _, e := range s.localPorts {
				e.close()
			}
			return nil, err
		}
		s.localPorts = append(s.localPorts, e)
	}
	for _, e := range s.localPorts {
		r.door.accept(e, func(client *net.TCPConn) { r.serve(client, e.port, s) })
	}
	r.mu.Lock() // for the table
	defer r.mu.Unlock()
	g.byIndex[index] = s
	return s, nil
}

func (g *aliasTable) bind(index int, port Port) (*localPort, error) {
	if g.shared && port.Local != 0 {
		number := int(port.Local) + index*stride(g.route.Ports)
		if number >= 1<<16 {
			return nil, errors.New("its port would be past 65535; give a lower local port")
		}
		port.Local = uint16(number)
	}
	e, err := bind(g.addresses(index), port)
	if err != nil {
		return nil, explainBind(err, g.addresses(index), port)
	}
	return e, nil
}

func (g *aliasTable) taken() []*alias {
	return slices.DeleteFunc(slices.Clone(g.byIndex[:]), func(s *alias) bool { return s == nil })
}

func (g *aliasTable) announce(pods []Pod) error {
	if _, err := g.assignAll(pods); err != nil {
		return err
	}
	if err := g.show(g.taken()); err != nil {
		return err
	}
	if g.shared && len(g.route.door.opts.Addresses) == 0 {
		g.route.say("this system has one loopback address, so the pods have consecutive ports and no names; "+
			"for names, add an address for each from %v on, as in: sudo ifconfig lo0 alias %[1]v", netip.AddrFrom4(g.block).Next())
	}
	return nil
}

func (g *aliasTable) follow(pods []Pod) {
	changed, err := g.assignAll(pods)
	if err != nil {
		g.route.problem("alias", "%v", err)
	}
	if len(changed) == 0 {
		return
	}
	if err := g.show(changed); err != nil {
		g.route.problem("hosts", "%v", err)
	}
}

// show prints these aliases, once the hosts file has them.
func (g *aliasTable) show(aliases []*alias) error {
	r, console := g.route, g.route.door.console
	err := r.door.hosts.set(r.ID, g.hostsLines(g.taken()))
	rows := [][]string{{"POD", "ADDRESS"}}
	for _, s := range aliases {
		for _, e := range s.localPorts {
			console.forwarding(e, r.portOn(&s.pod.Load().Pod, e.port))
		}
		rows = append(rows, []string{s.podName(), localAddrs(s.localPorts)})
	}
	for _, line := range align(rows) {
		console.say("%s", line)
	}
	if lines := g.hostsLines(aliases); len(lines) > 0 {
		if r.door.hosts != nil && err == nil {
			console.say("# In %s until this command ends:", r.door.hosts.path)
		} else {
			console.say("# For clients that dial pods by name, add to the hosts file (or give --hosts-file):")
		}
		for _, line := range lines {
			console.say("%s", line)
		}
	}
	return err
}

func (g *aliasTable) hostsLines(aliases []*alias) []string {
	var lines []string
	for _, s := range aliases {
		if hosts := s.pod.Load().Hosts; !g.shared && len(hosts) > 0 {
			lines = append(lines, s.localPorts[0].addr().Addr().String()+" "+strings.Join(hosts, " "))
		}
	}
	return lines
}

func localAddrs(localPorts []*localPort) string {
	var addrs []string
	for _, e := range localPorts {
		addrs = append(addrs, e.addr().String())
	}
	return strings.Join(addrs, " ")
}
