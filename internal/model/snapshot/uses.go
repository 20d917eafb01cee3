package snapshot

import (
	"slices"

	"limpet.dev/limpet/internal/model/finding"
)

// A Use is one way in which the HTTP or the stream door sends traffic to a pool.
type Use struct {
	Target
	Owner finding.Ref
	// Host is set for HTTP and TLS passthrough, and Rule for HTTP.
	Host string
	Rule *Rule
}

// Uses lists them all.
func (s *Snapshot) Uses() (uses []Use) {
	hosts := slices.Clone(s.Site.Hosts)
	for _, l := range s.Listeners {
		hosts = append(hosts, l.Site.Hosts...)
	}
	for _, host := range hosts {
		for _, rule := range host.Rules {
			for _, backend := range rule.Backends {
				uses = append(uses, Use{Target: backend.Target, Owner: rule.Owner, Host: host.Name, Rule: rule})
			}
		}
	}
	for _, p := range s.Passthroughs {
		uses = append(uses, Use{Target: p.Target, Owner: p.Owner, Host: p.Host})
	}
	for _, stream := range s.Streams {
		uses = append(uses, Use{Target: stream.Target, Owner: stream.Owner})
	}
	return uses
}
