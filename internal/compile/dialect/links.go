package dialect

import "limpet.dev/limpet/internal/model/finding"

// A Link leads from an object to what it uses: another object, or a host.
type Link struct{ From, To finding.Ref }

// Link notes that an object uses something through which others that use it too can affect it.
// Objects that no chain of links joins are compiled apart, so call this wherever one can affect another.
func (r *Reporter) Link(from, to finding.Ref) {
	if link := (Link{from, to}); len(r.Links) == 0 || r.Links[len(r.Links)-1] != link {
		r.Links = append(r.Links, link)
	}
}
