package connect

import "net/netip"

var awsMetadata = netip.MustParseAddr("fd00:ec2::254")

// Forbidden reports whether nothing that users write may make Limpet dial the address.
func Forbidden(addr netip.Addr) bool {
	addr = addr.Unmap().WithZone("")
	return addr.IsLinkLocalUnicast() || addr.IsMulticast() || addr.IsUnspecified() || addr == awsMetadata
}
