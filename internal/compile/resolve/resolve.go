// Package resolve settles the intermediate model between its objects, whatever their
// dialect: who has each host, which route comes first, and which certificate and cookie
// name each gets. [Claims] runs before the dialects make routes, and [Snapshot] after.
package resolve

import (
	"net/netip"

	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/snapshot"
)

// Snapshot returns what the doors are to serve. The default certificate may be unnamed.
func Snapshot(m *ir.Model, owners *Owners, defaultCertificate finding.Ref) *snapshot.Snapshot {
	s := &snapshot.Snapshot{Services: m.Services.Sorted(), Streams: m.Streams}
	var ofGateways []host // on --http and --https, beside the Ingresses
	var ofListeners []snapshot.Certificate
	for _, site := range m.Sites {
		hosts := siteHosts(site, owners)
		if l := site.Listener; l.Addr == (netip.AddrPort{}) {
			ofGateways, ofListeners, s.Site.ServerNames = hosts, l.Site.Certificates, l.Site.ServerNames
		} else {
			l.Site.Hosts = joinHosts(nil, hosts)
			s.Listeners = append(s.Listeners, l)
		}
	}
	var paths []*ir.Path
	s.Passthroughs, paths = passthroughs(m, ofGateways)
	s.Site.Hosts = joinHosts(ingressHosts(settlePaths(m, paths), owners), ofGateways)
	s.Site.Certificates = certificates(m, owners, defaultCertificate, ofListeners)
	separateCookies(m, s)
	return s
}
