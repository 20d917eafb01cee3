package reconcile

import (
	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/snapshot"
)

// namedPools returns the pools that a result names, with true for those that a
// door may send sessions to.
func namedPools(result *compile.Result) map[string]bool {
	s := result.Snapshot
	named := make(map[string]bool, len(s.Services))
	for _, service := range s.Services {
		named[service.Pool] = len(service.Policy.Sources) > 0
	}
	sites := []*snapshot.Site{&s.Site}
	for i := range s.Listeners {
		sites = append(sites, &s.Listeners[i].Site)
	}
	for _, site := range sites {
		for _, host := range site.Hosts {
			for _, rule := range host.Rules {
				for _, backend := range rule.Backends {
					named[backend.Pool] = true
				}
			}
		}
	}
	for _, stream := range s.Streams {
		named[stream.Target.Pool] = true
	}
	for _, passthrough := range s.Passthroughs {
		named[passthrough.Target.Pool] = true
	}
	for _, pod := range result.PodBackends {
		named[ir.PodPoolName(pod)] = true
	}
	return named
}
