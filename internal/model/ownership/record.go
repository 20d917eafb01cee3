// Package ownership remembers which namespace serves each host and port, so that
// an edit of an older object elsewhere cannot take it.
//
// Compile ranks claims by a [Record] and returns an [Outcome]. A [Keeper] carries
// that to the next compile and, through a [Store], to the other replicas.
package ownership

import (
	"math"
	"slices"
	"strings"
)

// MaxSize bounds a stored record, below the 1 MiB of a ConfigMap.
const MaxSize = 900 << 10

// A Kind says what a claim is for.
type Kind string

// The kinds of claim.
const (
	// Host is named by a host name, a wildcard, or * for the rules without a host.
	Host Kind = "host"
	// Port is a stream port, such as 1000/tcp.
	Port Kind = "port"
	// Listener is a port that Gateways share, with its protocol, such as 8000/HTTPS.
	Listener Kind = "listener"
	// Gateway is a Gateway that is served on Limpet's own address.
	Gateway Kind = "gateway"
	// SecondGateway is one that was kept off that address because another had it.
	SecondGateway Kind = "second-gateway"
)

// A Claim is something that a namespace asks to serve.
type Claim struct {
	Namespace string
	Kind      Kind
	Name      string
	// Terms has whatever else decides which other claims this one excludes. A claim
	// on new terms is a new claim, or an edit could widen one that is held.
	Terms string
}

func (c Claim) line() string {
	return strings.TrimSuffix(c.Namespace+" "+string(c.Kind)+" "+c.Name+" "+c.Terms, " ") + "\n"
}

// A Record is claims that have been granted. Of two that conflict, the earlier stands.
type Record []Claim

// An Outcome is what one compile made of the claims.
type Outcome struct{ Granted, Refused Record }

// Add notes one claim.
func (o *Outcome) Add(c Claim, granted bool) {
	if granted {
		o.Granted = append(o.Granted, c)
	} else {
		o.Refused = append(o.Refused, c)
	}
}

// Ranks are the places of claims in a record.
type Ranks map[Claim]int

// The ranks of claims that are not in the record.
const (
	// Edited is for a claim that overlaps what its namespace holds.
	Edited = math.MaxInt - 1
	// New is for any other.
	New = math.MaxInt
)

// Ranks indexes the record.
func (r Record) Ranks() Ranks {
	ranks := make(Ranks, len(r))
	for i, c := range slices.Backward(r) {
		ranks[c] = i
	}
	return ranks
}

// Of returns the rank of a claim: the lowest is settled first.
func (r Ranks) Of(c Claim) int {
	if rank, held := r[c]; held {
		return rank
	}
	return New
}

// Has reports whether the claim is in the record.
func (r Ranks) Has(c Claim) bool { return r.Of(c) != New }

// Parse reads what [Record.String] wrote, up to [MaxSize], and skips other lines.
func Parse(text string) (r Record) {
	for line := range strings.Lines(text[:min(len(text), MaxSize)]) {
		if f := strings.Fields(line); len(f) >= 3 && strings.HasSuffix(line, "\n") {
			r = append(r, Claim{f[0], Kind(f[1]), f[2], strings.Join(f[3:], " ")})
		}
	}
	return r
}

// String has a line for each claim: its namespace, kind, name and terms.
func (r Record) String() string {
	var text strings.Builder
	for _, c := range r {
		text.WriteString(c.line())
	}
	return text.String()
}

// within returns the claims that fit in so many bytes, and the namespaces that lost
// some. Those that take the most room lose their newest, so no tenant crowds out another.
func (r Record) within(limit int) (kept Record, cut []string) {
	room := map[string]int{}
	for _, c := range r {
		room[c.Namespace] += len(c.line())
	}
	sizes := make([]int, 0, len(room))
	for _, size := range room {
		sizes = append(sizes, size)
	}
	slices.Sort(sizes)
	for len(sizes) > 0 && sizes[0] <= limit/len(sizes) {
		limit, sizes = limit-sizes[0], sizes[1:]
	}
	if len(sizes) == 0 {
		return r, nil
	}
	share, used := limit/len(sizes), map[string]int{}
	for _, c := range r {
		before := used[c.Namespace]
		if used[c.Namespace] += len(c.line()); used[c.Namespace] <= share {
			kept = append(kept, c)
		} else if before <= share {
			cut = append(cut, c.Namespace)
		}
	}
	return kept, cut
}
