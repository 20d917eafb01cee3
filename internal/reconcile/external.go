package reconcile

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/upstream/connect"
)

const (
	resolveEvery   = 30 * time.Second
	resolveTimeout = 5 * time.Second
	resolveAtOnce  = 8
)

// A resolver looks up the names of ExternalName backends, away from the engine's goroutine.
type resolver struct {
	hosts   chan map[string]string // by pool; holds only the latest
	answers chan answer
}

type answer struct {
	pool, host string
	addrs      []netip.Addr
	err        error
}

func newResolver() *resolver {
	return &resolver{hosts: make(chan map[string]string, 1), answers: make(chan answer)}
}

// set has these looked up now, and then at intervals. It never blocks its one caller.
func (r *resolver) set(hosts map[string]string) {
	select {
	case <-r.hosts:
	default:
	}
	r.hosts <- hosts
}

func (r *resolver) run(ctx context.Context) {
	var hosts map[string]string
	for {
		select {
		case <-ctx.Done():
			return
		case hosts = <-r.hosts:
		case <-time.After(resolveEvery):
		}
		var lookups errgroup.Group
		lookups.SetLimit(resolveAtOnce)
		for pool, host := range hosts {
			lookups.Go(func() error {
				if a := lookUp(ctx, pool, host); ctx.Err() == nil {
					select {
					case r.answers <- a:
					case <-ctx.Done():
					}
				}
				return nil
			})
		}
		_ = lookups.Wait()
	}
}

func lookUp(ctx context.Context, pool, host string) answer {
	ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
	defer cancel()
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	return answer{pool, host, addrs, err}
}

// resolved makes the addresses of an ExternalName backend its pods, so that doors
// treat it like any other pool.
func (e *Engine) resolved(a answer) {
	pool, host := a.pool, a.host
	if e.result.External[pool] != host {
		return
	}
	namespace, name, _ := strings.Cut(pool, "/")
	var findings []finding.Finding
	report := func(cause string) {
		findings = append(findings, finding.Finding{
			Code: dialect.CodeBadEndpoint, Severity: finding.Error, Cause: cause, Fix: "name a host that resolves to a backend's own address",
			Place: e.set.Place(objects.Service.Ref(namespace, name), "spec.externalName"),
		})
	}
	var pods []affinity.Pod
	for _, addr := range a.addrs {
		// In a cluster, loopback is where Limpet's own control API listens.
		if addr = addr.Unmap(); connect.Forbidden(addr) || addr.IsLoopback() && !e.opts.Compile.FromFiles {
			report(fmt.Sprintf("%s resolves to %s, which Limpet never dials", host, addr))
			continue
		}
		pods = append(pods, affinity.Pod{Name: namespace + "/" + addr.String(), State: affinity.Ready, Endpoints: []affinity.Endpoint{{Addr: addr}}})
	}
	if a.err != nil {
		report(host + " does not resolve; any addresses that it last had stay in use")
	} else {
		e.opts.Pools.Pool(pool).Update(pods)
	}
	e.problems.setPool(pool, findings)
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
