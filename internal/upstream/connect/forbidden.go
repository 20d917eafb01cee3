package connect

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"
)

var awsMetadata = netip.MustParseAddr("fd00:ec2::254")

// Forbidden reports whether nothing that users write may make Limpet dial the address.
func Forbidden(addr netip.Addr) bool {
	addr = addr.Unmap().WithZone("")
	return addr.IsLinkLocalUnicast() || addr.IsMulticast() || addr.IsUnspecified() || addr == awsMetadata
}

// DialHost opens a TCP connection to an auth service that a user has named. It checks
// each address after the lookup, so no DNS answer gets around [Forbidden].
func DialHost(ctx context.Context, hostPort string, mayBeLoopback bool, timeout time.Duration) (net.Conn, error) {
	d := net.Dialer{Timeout: timeout, Control: func(_, address string, _ syscall.RawConn) error {
		to, err := netip.ParseAddrPort(address)
		if err != nil || Forbidden(to.Addr()) || to.Addr().IsLoopback() && !mayBeLoopback {
			return fmt.Errorf("an auth service may not be at %s", address)
		}
		return nil
	}}
	return d.DialContext(ctx, "tcp", hostPort)
}
