package rules

import (
	"runtime"

	"limpet.dev/limpet/internal/door/httpgw/coding"
	"limpet.dev/limpet/internal/limits/fairshare"
)

// decoders bound what it costs to decompress bodies in the search for keys. Half of the memory
// is for requests and half for responses.
type decoders struct {
	// requests has a place for each that is decompressed at a time: at least one, and for at most half of the cores.
	requests chan struct{}
	// responses are decompressed as they pass, and so for as long as their pods take. These are bytes, by pool.
	responses *fairshare.Keyed[string]
}

func newDecoders(memory int64) decoders {
	turns := min(memory/2/coding.Zstd.Memory(), int64(runtime.GOMAXPROCS(0)/2))
	return decoders{requests: make(chan struct{}, max(turns, 1)), responses: fairshare.NewKeyed[string](memory / 2)}
}

// reserve takes the memory for one of a pool's responses, if there is room.
func (d *decoders) reserve(pool string, c coding.Coding) bool {
	defer d.responses.Leave(pool)
	return d.responses.Join(pool).TakeN(c.Memory())
}

func (d *decoders) release(pool string, c coding.Coding) {
	d.responses.Join(pool).Add(-c.Memory())
	d.responses.Leave(pool)
}

// areShort reports whether the pool has taken half of what it could, or could take no more.
func (d *decoders) areShort(pool string) bool {
	defer d.responses.Leave(pool)
	share, one := d.responses.Join(pool), coding.Gzip.Memory()
	if share.Exceeds(1) || !share.TakeN(one) {
		return true
	}
	share.Add(-one)
	return false
}
