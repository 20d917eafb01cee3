package serve

import (
	"context"
	"sync"

	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/source/cluster"
	"limpet.dev/limpet/internal/source/files"
	"limpet.dev/limpet/internal/source/podcause"
	"limpet.dev/limpet/internal/writeback"
)

// An origin is where objects come from and, in a cluster, where status goes.
type origin struct {
	source  objects.Source
	target  *cluster.Target // nil for files, as are writer and witness
	witness *podcause.Witness
	writer  *writeback.Writer
}

func newOrigin(c Config) (o *origin, err error) {
	if c.Cluster == nil {
		return &origin{source: files.New(c.Files, files.Options{Log: c.Log})}, nil
	}
	o = &origin{}
	o.target, err = cluster.NewTarget(c.Cluster, cluster.TargetOptions{PublishAddresses: c.PublishAddresses, PublishService: c.PublishService, Log: c.Log})
	if err != nil {
		return nil, err
	}
	o.witness = podcause.New(o.target.Typed())
	if o.source, err = cluster.New(c.Cluster, cluster.Options{Namespace: c.Namespace, Witness: o.witness, Log: c.Log}); err != nil {
		return nil, err
	}
	o.writer = writeback.New(o.target, writeback.Options{Controller: c.Compile.Gateway.Controller, Namespace: c.Namespace, Log: c.Log})
	return o, nil
}

func (o *origin) report(result *compile.Result, findings []finding.Finding) {
	if o.writer != nil {
		o.writer.Report(writeback.Report{Ingresses: result.Ingresses, Classes: result.Classes, Gateway: result.Gateway, Findings: findings})
	}
}

// writeBack writes status and Events until ctx ends.
func (o *origin) writeBack(ctx context.Context) {
	if o.writer != nil {
		var following sync.WaitGroup
		defer following.Wait()
		following.Go(func() { o.target.Run(ctx) })
		o.writer.Run(ctx)
	}
}
