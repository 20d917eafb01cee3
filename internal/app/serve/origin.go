package serve

import (
	"context"
	"sync"

	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/source/cluster"
	"limpet.dev/limpet/internal/source/files"
	"limpet.dev/limpet/internal/writeback"
)

// An origin is where objects come from and, in a cluster, where status goes.
type origin struct {
	source   objects.Source
	reporter *cluster.Reporter
	gateways *writeback.Writer
}

func newOrigin(c Config) (o *origin, err error) {
	if c.Cluster == nil {
		return &origin{source: files.New(c.Files, files.Options{Log: c.Log})}, nil
	}
	o = &origin{}
	if o.source, err = cluster.New(c.Cluster, cluster.Options{Namespace: c.Namespace, Log: c.Log}); err != nil {
		return nil, err
	}
	o.reporter, err = cluster.NewReporter(c.Cluster, cluster.ReporterOptions{
		PublishAddresses: c.PublishAddresses, PublishService: c.PublishService, Log: c.Log,
	})
	if err != nil {
		return nil, err
	}
	o.gateways, err = writeback.New(c.Cluster, writeback.Options{
		Controller: c.Compile.Gateway.Controller, Namespace: c.Namespace, Addresses: o.reporter.Addresses, Log: c.Log,
	})
	return o, err
}

func (o *origin) report(result *compile.Result, findings []finding.Finding) {
	if o.reporter != nil {
		o.reporter.Report(cluster.Report{Ingresses: result.Ingresses, Classes: result.Classes, Findings: findings})
		o.gateways.Report(result.Gateway)
	}
}

// writeBack writes status and Events until ctx ends.
func (o *origin) writeBack(ctx context.Context) {
	if o.reporter != nil {
		var writers sync.WaitGroup
		writers.Go(func() { o.reporter.Run(ctx) })
		writers.Go(func() { o.gateways.Run(ctx) })
		writers.Wait()
	}
}
