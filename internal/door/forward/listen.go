package forward

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"

	"limpet.dev/limpet/internal/display"
)

// An address is a local one to listen on.
type address struct {
	ip netip.Addr
	// optional is set for the two halves of localhost: a system may lack one.
	optional bool
}

func parseAddresses(texts []string) ([]address, error) {
	if len(texts) == 0 {
		texts = []string{"localhost"}
	}
	var addresses []address
	add := func(a address) {
		if !slices.ContainsFunc(addresses, func(have address) bool { return have.ip == a.ip }) {
			addresses = append(addresses, a)
		}
	}
	for _, text := range texts {
		if text == "localhost" {
			add(address{netip.AddrFrom4([4]byte{127, 0, 0, 1}), true})
			add(address{netip.IPv6Loopback(), true})
			continue
		}
		ip, err := netip.ParseAddr(text)
		if err != nil {
			return nil, fmt.Errorf("--address: %.60q is not an IP address or localhost", text)
		}
		add(address{ip: ip.Unmap()})
	}
	return addresses, nil
}

// A localPort is one local port, on one or more addresses.
type localPort struct {
	port      Port
	listeners []*net.TCPListener
}

func (e *localPort) addr() netip.AddrPort { return addrOf(e.listeners[0]) }

func addrOf(l *net.TCPListener) netip.AddrPort { return l.Addr().(*net.TCPAddr).AddrPort() }

func (e *localPort) close() {
	for _, l := range e.listeners {
		_ = l.Close()
	}
}

// Windows has its own numbers for these errors.
const (
	wsaAccess    = syscall.Errno(10013)
	wsaAddrInUse = syscall.Errno(10048)
)

func inUse(err error) bool { return errors.Is(err, syscall.EADDRINUSE) || errors.Is(err, wsaAddrInUse) }

func privileged(err error) bool { return errors.Is(err, os.ErrPermission) || errors.Is(err, wsaAccess) }

// bind listens on the port at every address. Unlike kubectl it does not make do
// with ::1 while another program has 127.0.0.1, and would get the clients.
func bind(addresses []address, port Port) (*localPort, error) {
	for tries := 1; ; tries++ {
		e, err := bindOnce(addresses, port)
		if port.Local != 0 || !inUse(err) || tries == 10 { // a free port may be so at one address only
			return e, err
		}
	}
}

func bindOnce(addresses []address, port Port) (*localPort, error) {
	e, number := &localPort{port: port}, port.Local
	var first error
	for _, a := range addresses {
		network := "tcp6"
		if a.ip.Is4() {
			network = "tcp4"
		}
		l, err := net.ListenTCP(network, net.TCPAddrFromAddrPort(netip.AddrPortFrom(a.ip, number)))
		switch {
		case err == nil:
			e.listeners, number = append(e.listeners, l), addrOf(l).Port()
		case !a.optional || inUse(err):
			e.close()
			return nil, err
		case first == nil:
			first = err
		}
	}
	if len(e.listeners) == 0 {
		return nil, first
	}
	return e, nil
}

// unprivileged returns the usual stand-in for a port that needs root: 8080 for 80.
func unprivileged(port uint16) uint16 {
	if port < 1024 {
		return port + 8000
	}
	return port
}

// explainBind turns bind's error into one that says what would work.
func explainBind(err error, addresses []address, port Port) error {
	var op *net.OpError
	if !errors.As(err, &op) {
		return err
	}
	cause := "is in use"
	if privileged(err) {
		cause = "needs more privilege than this user has"
	} else if !inUse(err) {
		return fmt.Errorf("cannot listen on %v: %w; --address takes this machine's addresses: %s", op.Addr, op.Err, localAddresses())
	}
	free, from := port, int(unprivileged(port.Local))
	for number := from; number < min(from+100, 1<<16); number++ {
		free.Local = uint16(number)
		if e, err := bind(addresses, free); err == nil {
			e.close()
			return fmt.Errorf("local port %v %s; %d is free, so give %[3]d:%s, or :%[4]s for any port", op.Addr, cause, number, port.Name)
		}
	}
	return fmt.Errorf("local port %v %s; give :%s for any free port", op.Addr, cause, port.Name)
}

func localAddresses() string {
	names := []string{"localhost", "0.0.0.0"}
	addrs, _ := net.InterfaceAddrs() // the list is only a hint
	for _, a := range addrs {
		if ip, ok := a.(*net.IPNet); ok && ip.IP.IsGlobalUnicast() {
			names = append(names, ip.IP.String())
		}
	}
	return display.List(names)
}
