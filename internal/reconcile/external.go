package reconcile

import (
	"context"
	"fmt"
	"net"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/upstream/connect"
)

const (
	resolveEvery   = 30 * time.Second
	resolveTimeout = 5 * time.Second
	resolveAtOnce  = 8
)

// followExternalNames makes the addresses of each ExternalName backend its pods,
// so that doors treat it like any other pool.
func (e *Engine) followExternalNames(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-e.resolve:
		case <-time.After(resolveEvery):
		}
		var names map[string]string
		e.mu.Lock()
		if e.result != nil {
			names = e.result.External
		}
		e.mu.Unlock()

		var lookups errgroup.Group
		lookups.SetLimit(resolveAtOnce)
		for pool, host := range names {
			lookups.Go(func() error { e.resolveName(ctx, pool, host); return nil })
		}
		_ = lookups.Wait()
	}
}

func (e *Engine) resolveName(ctx context.Context, pool, host string) {
	lookup, cancel := context.WithTimeout(ctx, resolveTimeout)
	defer cancel()
	addrs, err := net.DefaultResolver.LookupNetIP(lookup, "ip", host)

	e.mu.Lock()
	defer e.mu.Unlock()
	if ctx.Err() != nil || e.result.External[pool] != host {
		return
	}
	namespace, name, _ := strings.Cut(pool, "/")
	var findings []finding.Finding
	report := func(cause string) {
		findings = append(findings, finding.Finding{
			Code: compile.CodeBadEndpoint, Severity: finding.Error, Cause: cause, Fix: "name a host that resolves to a backend's own address",
			Place: e.set.Place(objects.Service.Ref(namespace, name), "spec.externalName"),
		})
	}
	var pods []affinity.Pod
	for _, addr := range addrs {
		// In a cluster, loopback is where Limpet's own control API listens.
		if addr = addr.Unmap(); connect.Forbidden(addr) || addr.IsLoopback() && !e.opts.Compile.FromFiles {
			report(fmt.Sprintf("%s resolves to %s, which Limpet never dials", host, addr))
			continue
		}
		pods = append(pods, affinity.Pod{Name: namespace + "/" + addr.String(), State: affinity.Ready, Endpoints: []affinity.Endpoint{{Addr: addr}}})
	}
	if err != nil {
		report(host + " does not resolve; any addresses that it last had stay in use")
	} else {
		e.opts.Pools.Pool(pool).Update(pods)
	}
	e.problems.setPool(pool, findings)
	e.publish()
}

// forgetUnusedNames empties the pools whose names are no longer looked up, since no
// route has them. One that is added later must not find addresses from long ago.
func (e *Engine) forgetUnusedNames() {
	for pool := range e.aliases {
		if e.result.External[pool] == "" {
			e.emptyPool(pool)
		}
	}
}
