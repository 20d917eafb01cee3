package objects

import (
	"context"
	"iter"
	"slices"

	"limpet.dev/limpet/internal/model/finding"
)

// A Batch is changes that belong together.
type Batch struct {
	Changes []Change
	// Findings are all that the source has now, such as files that do not parse.
	Findings []finding.Finding
	// Version is an EndpointSlice resourceVersion up to which this batch and the
	// earlier ones hold every change of a slice. It is zero for files.
	Version uint64
	// Complete is set when nothing that the consumer has asked for is still being loaded.
	Complete bool
	// Asked are the Secrets and ConfigMaps that it has asked for. It is nil from a source
	// that gives them all unasked.
	Asked map[finding.Ref]bool
	// Meanwhile, if set, is for a consumer that this batch keeps busy. Until done is
	// closed it yields later batches, which have only a Version and changes that are
	// [OfPods]. What it has yielded is not delivered again.
	Meanwhile func(done <-chan struct{}) iter.Seq[Batch]
}

// Covers reports whether the consumer now has every one of these Secrets and ConfigMaps
// that exists. If not, it would take one that is on its way for missing.
func (b Batch) Covers(used []finding.Ref) bool {
	return b.Complete && (b.Asked == nil || !slices.ContainsFunc(used, func(ref finding.Ref) bool { return !b.Asked[ref] }))
}

// A Consumer takes in a batch, and returns the Secrets and ConfigMaps that are now in
// use. If the batch does not cover them, one follows that adds them and no other route.
type Consumer func(Batch) (used []finding.Ref)

// A Source follows files or a cluster.
type Source interface {
	// Run calls consume, from one goroutine, until ctx ends. The first batch holds
	// every object but the Secrets and ConfigMaps.
	Run(ctx context.Context, consume Consumer) error
}
