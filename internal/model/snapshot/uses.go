package snapshot

import (
	"slices"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/finding"
)

// A Use is one way in which the HTTP or the stream door sends traffic to a pool.
type Use struct {
	Target
	Owner finding.Ref
	// Host is set for HTTP and TLS passthrough, and Rule for HTTP.
	Host string
	Rule *Rule
	// Protocol is a stream's, and OnHTTPS says that a passthrough has no port of its own.
	Protocol affinity.Protocol
	OnHTTPS  bool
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
	return append(uses, s.StreamUses()...)
}

// StreamUses lists those of the stream door.
func (s *Snapshot) StreamUses() (uses []Use) {
	add := func(u Use, shares []Share) {
		if u.Pool != "" {
			uses = append(uses, u)
		}
		for _, share := range shares {
			if u.Target = share.Target; u.Pool != "" {
				uses = append(uses, u)
			}
		}
	}
	for _, p := range s.Passthroughs {
		add(Use{Target: p.Target, Owner: p.Owner, Host: p.Host, OnHTTPS: true}, p.Shares)
	}
	for _, stream := range s.Streams {
		add(Use{Target: stream.Target, Owner: stream.Owner, Protocol: stream.Protocol}, stream.Shares)
		for _, p := range stream.Hosts {
			add(Use{Target: p.Target, Owner: p.Owner, Host: p.Host}, p.Shares)
		}
	}
	return uses
}
