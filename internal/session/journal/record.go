package journal

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"unique"

	"limpet.dev/limpet/affinity"
)

// format is the version of a record. A release leaves those of a later one alone.
const format = 1

// A record is a batch, a tally or a loss, as one line of JSON. Equal records have equal bytes.
type record struct {
	Format  int         `json:"format"`
	Pool    string      `json:"pool"`
	Run     uint64      `json:"run,string,omitempty"`
	Hour    int64       `json:"hour,omitempty"`
	Made    int         `json:"made,omitempty"`
	Replica string      `json:"replica,omitempty"`
	Paths   []path      `json:"paths,omitempty"`
	Moves   []savedMove `json:"moves,omitempty"`
	Loss    *lossState  `json:"loss,omitempty"`
}

type savedMove struct {
	Time int64  `json:"t"`
	Key  string `json:"k"`
	Path int    `json:"p,omitempty"`
}

func (r record) encode() []byte {
	r.Format = format
	data, _ := json.Marshal(r) // strings and numbers
	return data
}

func (s series) record(pool string, made int) record {
	return record{Pool: pool, Run: s.run, Hour: s.hour, Made: made}
}

func (b *batch) record(pool string) record {
	r := b.series.record(pool, b.made)
	r.Replica = b.replica.Value()
	var paths []unique.Handle[path]
	for _, m := range b.moves {
		at := slices.Index(paths, m.path)
		if at < 0 {
			at, paths, r.Paths = len(paths), append(paths, m.path), append(r.Paths, m.path.Value())
		}
		r.Moves = append(r.Moves, savedMove{m.time, m.key.String(), at})
	}
	return r
}

// decode returns the batch too, if the record is one.
func decode(data []byte) (r record, b *batch, err error) {
	if err := json.Unmarshal(data, &r); err != nil {
		return r, nil, err
	}
	switch {
	case r.Format != format:
		return r, nil, fmt.Errorf("it has format %d, and this release reads %d", r.Format, format)
	case r.Loss != nil:
		return r, nil, nil
	case r.Made < max(len(r.Moves), 1):
		return r, nil, errors.New("its count is too low")
	case len(r.Moves) == 0:
		return r, nil, nil
	}
	b = &batch{series: series{r.Run, r.Hour}, made: r.Made, replica: unique.Make(r.Replica), moves: make([]move, len(r.Moves))}
	for i, m := range r.Moves {
		key, err := affinity.ParseKey(m.Key)
		if err != nil || m.Path < 0 || m.Path >= len(r.Paths) || m.Time/hour != r.Hour {
			return r, nil, errors.New("a move in it is damaged")
		}
		b.moves[i] = move{m.Time, key, unique.Make(r.Paths[m.Path])}
	}
	return r, b, nil
}
