package dns

import (
	"context"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/lookup"
	"limpet.dev/limpet/internal/model/snapshot"
)

// LookUp says which pod each headless Service with affinity would name to a client.
func (d *Door) LookUp(ctx context.Context, q lookup.Question) (answers []lookup.Answer) {
	for _, s := range d.zone.Load().services {
		if !s.sticky || !q.Pools(s.Pool) || q.URL != nil {
			continue
		}
		a := lookup.Answer{Door: "dns", Pool: s.Pool, Sources: snapshot.Source{Kind: snapshot.ClientIP}.String()}
		if request := s.Policy.ForClient(q.Client); q.Client.IsValid() || q.Digest != (affinity.Key{}) {
			if !q.Client.IsValid() {
				request.Key = q.Digest
			}
			outlook, err := s.pool.Peek(ctx, request)
			a.Source, a.Key, a.Outlook, a.Refusal = a.Sources, request.Key, outlook, lookup.RefusalOf(err)
		}
		answers = append(answers, a)
	}
	return answers
}
