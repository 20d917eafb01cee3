package objects

import (
	"context"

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
}

// A Source follows files or a cluster, and keeps the changes until its one consumer takes them.
type Source interface {
	// Run follows until ctx ends. Call it once.
	Run(ctx context.Context) error
	// Changed signals that Take may have a batch.
	Changed() <-chan struct{}
	// Take returns what has changed since it last did, if anything has. The first
	// batch holds every object, except perhaps the Secrets and ConfigMaps.
	Take() (Batch, bool)
	// Want names all the Secrets and ConfigMaps in use, after the first batch. If some have
	// yet to be read, it returns a channel that is closed once Take has those that exist.
	// Otherwise it returns nil. What an earlier call named is not waited for again.
	Want(used []finding.Ref) (loaded <-chan struct{})
}

// Follow runs a source for a consumer that has nothing else to wait for.
func Follow(ctx context.Context, source Source, consume func(Batch)) error {
	ended := make(chan error, 1)
	go func() { ended <- source.Run(ctx) }()
	for {
		select {
		case err := <-ended:
			return err
		case <-source.Changed():
			if batch, ok := source.Take(); ok {
				consume(batch)
			}
		}
	}
}
