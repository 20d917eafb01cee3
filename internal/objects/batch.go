package objects

import (
	"context"
	"iter"

	"limpet.dev/limpet/internal/finding"
)

// A Batch is changes that belong together.
type Batch struct {
	Changes []Change
	// Findings are all that the source has now, such as files that do not parse.
	Findings []finding.Finding
	// Version is an EndpointSlice resourceVersion up to which this batch and the
	// earlier ones hold every change of a slice. It is zero for files.
	Version uint64
	// Complete is set when nothing is still being loaded, not even a Secret that
	// the consumer asked for after the batch before.
	Complete bool
	// Meanwhile, if set, is for a consumer that this batch keeps busy. Until done is
	// closed it yields later batches, which have only a Version and changes that are
	// [OfPods]. What it has yielded is not delivered again.
	Meanwhile func(done <-chan struct{}) iter.Seq[Batch]
}

// A Consumer takes in a batch, and returns the Secrets that are now in use. If
// the source has yet to load some, another batch follows.
type Consumer func(Batch) (secrets []finding.Ref)

// A Source follows files or a cluster.
type Source interface {
	// Run calls consume, from one goroutine, until ctx ends. The first batch holds
	// every object but the Secrets, so that nothing is served from half a picture.
	Run(ctx context.Context, consume Consumer) error
}
