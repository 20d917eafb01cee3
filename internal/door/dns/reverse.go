package dns

import (
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"
)

// reindexEvery is the longest that a new pod lacks its PTR record. Looking at
// every pool for each query would make a query's cost grow with the cluster.
const reindexEvery = 250 * time.Millisecond

// A reverseIndex finds the headless Services that list an address.
type reverseIndex struct {
	mu      sync.Mutex
	zone    *zone
	at      time.Time
	indexed map[*podRecords]*listing
	byAddr  map[netip.Addr][]*podRecords
}

// answerReverse reports whether the name is that of an address in the cluster.
func (d *Door) answerReverse(x *exchange, name string) bool {
	addr := reversed(name)
	if !addr.IsValid() {
		return false
	}
	z := d.zone.Load()
	var names []string
	if s := z.byAddr[addr]; s != nil {
		names = []string{s.fqdn}
	} else if names = d.reverse.names(z, addr); len(names) == 0 {
		return false
	}
	x.source, x.reply.Authoritative = fromCluster, true
	if !x.wants(dns.TypePTR) {
		x.reply.Ns = []dns.RR{d.soa(x.name, ttl)}
		return true
	}
	for _, target := range names {
		x.answer(&dns.PTR{Hdr: header(x.name, dns.TypePTR, ttl), Ptr: target})
	}
	return true
}

// reversed returns the address that a lower-case reverse name stands for, or an invalid one.
func reversed(name string) (addr netip.Addr) {
	if labels, ok := strings.CutSuffix(name, ".in-addr.arpa."); ok {
		if addr, _ = netip.ParseAddr(labels); !addr.Is4() {
			return netip.Addr{}
		}
		b := addr.As4()
		slices.Reverse(b[:])
		return netip.AddrFrom4(b)
	}
	var b [16]byte
	labels, ok := strings.CutSuffix(name, "ip6.arpa.")
	if !ok || len(labels) != 4*len(b) {
		return addr
	}
	for i := range 2 * len(b) {
		nibble := strings.IndexByte("0123456789abcdef", labels[2*i])
		if nibble < 0 || labels[2*i+1] != '.' {
			return addr
		}
		b[len(b)-1-i/2] |= byte(nibble) << (4 * (i % 2))
	}
	return netip.AddrFrom16(b)
}

func (ix *reverseIndex) names(z *zone, addr netip.Addr) (names []string) {
	ix.mu.Lock()
	defer ix.mu.Unlock()
	if ix.zone != z || time.Since(ix.at) >= reindexEvery {
		ix.update(z)
	}
	for _, r := range ix.byAddr[addr] {
		if host, listed := r.list().byAddr[addr]; listed {
			names = append(names, host+"."+r.fqdn)
		}
	}
	return names
}

// update indexes anew the pools that have changed.
func (ix *reverseIndex) update(z *zone) {
	if ix.byAddr == nil {
		ix.byAddr = map[netip.Addr][]*podRecords{}
	}
	old := ix.indexed
	ix.zone, ix.indexed = z, make(map[*podRecords]*listing, len(z.headless))
	for _, r := range z.headless {
		l := r.list()
		if ix.indexed[r] = l; old[r] == l {
			delete(old, r)
			continue
		}
		for addr := range l.byAddr {
			ix.byAddr[addr] = append(ix.byAddr[addr], r)
		}
	}
	for r, l := range old {
		for addr := range l.byAddr {
			all := ix.byAddr[addr]
			i := slices.Index(all, r)
			if ix.byAddr[addr] = slices.Delete(all, i, i+1); len(all) == 1 {
				delete(ix.byAddr, addr)
			}
		}
	}
	ix.at = time.Now()
}
