package sockaddr

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"
)

// Size is that of a [Raw].
const Size = unix.SizeofSockaddrInet6

// A Raw is a sockaddr_in or a sockaddr_in6.
type Raw [Size]byte

// AddrPort returns the address, with IPv4-mapped IPv6 as IPv4 and no zone.
func (r *Raw) AddrPort() netip.AddrPort {
	port := binary.BigEndian.Uint16(r[2:])
	if r.Family() == unix.AF_INET {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(r[4:])), port)
	}
	return netip.AddrPortFrom(netip.AddrFrom16([16]byte(r[8:])).Unmap(), port)
}

// Family returns AF_INET or AF_INET6.
func (r *Raw) Family() int { return int(binary.NativeEndian.Uint16(r[:])) }

// Scope returns the interface of a link-local IPv6 address, or zero.
func (r *Raw) Scope() uint32 {
	if r.Family() == unix.AF_INET {
		return 0
	}
	return binary.NativeEndian.Uint32(r[24:])
}

// Set stores an address, and returns the size to give the kernel.
func (r *Raw) Set(addr netip.AddrPort, scope uint32) uint32 {
	*r = Raw{}
	binary.BigEndian.PutUint16(r[2:], addr.Port())
	if ip := addr.Addr().Unmap(); ip.Is4() {
		binary.NativeEndian.PutUint16(r[:], unix.AF_INET)
		*(*[4]byte)(r[4:]) = ip.As4()
		return unix.SizeofSockaddrInet4
	}
	binary.NativeEndian.PutUint16(r[:], unix.AF_INET6)
	*(*[16]byte)(r[8:]) = addr.Addr().As16()
	binary.NativeEndian.PutUint32(r[24:], scope)
	return Size
}
