// Package daemon is the node agent as a process: it feeds a source to the agent's
// door, logs findings, and answers probes.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sync/errgroup"

	"limpet.dev/limpet/internal/api/admin"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/compile/nodeagent"
	"limpet.dev/limpet/internal/door/agent"
	"limpet.dev/limpet/internal/limits/budget"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/upstream/connect"
)

// Kinds are all that the agent reads. Pods are only for their drain annotation, and Nodes for their cordons.
var Kinds = []string{string(objects.Service), string(objects.EndpointSlice), string(objects.Pod), string(objects.Node)}

// Options configure [Run].
type Options struct {
	Node agent.Node
	// Admin is the address for probes and metrics, or "off".
	Admin string
	Log   *slog.Logger
}

// Run keeps the table in step with the source until ctx ends, and leaves it in place.
func Run(ctx context.Context, source objects.Source, opts Options) error {
	registry := admin.NewRegistry()
	door, err := agent.New(agent.Options{Node: opts.Node, Log: opts.Log, Metrics: registry})
	if err != nil {
		return err
	}
	defer door.Close()
	f := feed{grace: &grace{apply: door.Apply, accepts: connect.Accepts, services: map[string]*gracedService{}}, log: opts.Log, findings: map[finding.Ref][]finding.Finding{},
		count: promauto.With(registry).NewGauge(prometheus.GaugeOpts{Name: "limpet_agent_findings", Help: "Findings that the agent has now. Its log gives each one."})}
	group, ctx := errgroup.WithContext(ctx)
	if err := serveAdmin(ctx, group, opts, admin.Handler(registry, door.Ready)); err != nil {
		return err
	}
	group.Go(func() error {
		door.Run(ctx)
		return nil
	})
	defer f.grace.probes.Wait()
	group.Go(func() error {
		return objects.Follow(ctx, source, func(batch objects.Batch) { f.consume(ctx, batch) })
	})
	if err := group.Wait(); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// Idle answers probes until ctx ends: a DaemonSet restarts a pod that exits.
func Idle(ctx context.Context, opts Options) error {
	group, ctx := errgroup.WithContext(ctx)
	if err := serveAdmin(ctx, group, opts, admin.Handler(admin.NewRegistry(), func() error { return nil })); err != nil {
		return err
	}
	opts.Log.Info("ready")
	<-ctx.Done()
	return group.Wait()
}

// DryRun returns the ruleset for a batch of all objects, and the findings.
func DryRun(batch objects.Batch, node agent.Node) (ruleset string, findings []finding.Finding) {
	var services []*snapshot.NodeService
	for _, u := range new(nodeagent.Compiler).Apply(batch.Changes) {
		if findings = append(findings, u.Findings...); u.Service != nil {
			services = append(services, u.Service)
		}
	}
	return agent.Ruleset(node, services), finding.Sort(append(findings, batch.Findings...))
}

func serveAdmin(ctx context.Context, group *errgroup.Group, opts Options, handler http.Handler) error {
	if opts.Admin == "off" {
		return nil
	}
	listener, err := net.Listen("tcp", opts.Admin)
	if err != nil {
		return fmt.Errorf("--admin: %w; give a free HOST:PORT, or off", err)
	}
	opts.Log.Info("listening", "door", "admin", "addr", listener.Addr().String())
	limits := admin.Limits{Connections: budget.Process().AdminConnections, HeadBytes: admin.HeadBytes}
	group.Go(func() error { return admin.Serve(ctx, listener, handler, limits, opts.Log) })
	return nil
}

// A feed carries batches to the door.
type feed struct {
	compiler nodeagent.Compiler
	grace    *grace
	log      *slog.Logger
	// findings are by Service. The source's own are under the zero Ref.
	findings map[finding.Ref][]finding.Finding
	count    prometheus.Gauge
}

func (f *feed) consume(ctx context.Context, batch objects.Batch) {
	updates := f.compiler.Apply(batch.Changes)
	changes := make(map[string]*snapshot.NodeService, len(updates))
	for _, u := range updates {
		changes[ir.PoolName(u.Ref.Namespace, u.Ref.Name)] = u.Service
	}
	f.grace.update(ctx, changes)
	f.report(finding.Ref{}, batch.Findings)
	for _, u := range updates {
		f.report(u.Ref, u.Findings)
		f.log.Debug("applied", "service", ir.PoolName(u.Ref.Namespace, u.Ref.Name), "served", u.Service != nil)
	}
}

// report logs the findings that are new.
func (f *feed) report(about finding.Ref, findings []finding.Finding) {
	old := f.findings[about]
	for _, found := range findings {
		if !slices.Contains(old, found) {
			found.Log(f.log)
		}
	}
	f.count.Add(float64(len(findings) - len(old)))
	if f.findings[about] = findings; len(findings) == 0 {
		delete(f.findings, about)
	}
}
