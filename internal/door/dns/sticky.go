package dns

import (
	"errors"
	"time"

	"github.com/miekg/dns"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/limits/panics"
)

// maxPickWait is less than the two seconds after which CoreDNS would ask its
// fallback, and hand the client every pod.
const maxPickWait = 1500 * time.Millisecond

// answerClient answers with the client's own pod.
func (d *Door) answerClient(x *exchange, s *service) {
	x.source, x.personal = fromAffinity, true
	d.doubts.Report(d.doubt(x), x.client, s.Pool)
	request := s.Policy.ForClient(x.client)
	choice, err := s.pool.TryPick(request)
	switch {
	case !errors.Is(err, affinity.ErrWouldBlock):
		d.answerPick(x, choice, err)
	case s.waiting.Take():
		x.rest = func() { d.awaitPick(x, s, request) }
	default:
		d.metrics.overloaded.Inc()
		x.fail()
	}
}

// awaitPick lets the pick outlive the query: a session that waits for its pod
// longer than any resolver does must still move in the end.
func (d *Door) awaitPick(x *exchange, s *service, request affinity.Request) {
	var choice affinity.Choice
	picked := make(chan error, 1)
	d.work.Go(func() {
		defer s.waiting.Return()
		defer panics.DNS.Recover(func() { picked <- affinity.ErrUnavailable })
		var err error
		choice, err = s.pool.Pick(d.ctx, request)
		picked <- err
	})
	select {
	case err := <-picked:
		d.answerPick(x, choice, err)
	case <-time.After(maxPickWait):
		d.answerPick(x, affinity.Choice{}, affinity.ErrUnavailable)
	}
}

func (d *Door) answerPick(x *exchange, choice affinity.Choice, err error) {
	if errors.Is(err, affinity.ErrNoPod) {
		d.conclude(x, false)
		return
	}
	if err != nil {
		d.metrics.noPod.Inc()
		x.fail()
		return
	}
	for _, qtype := range [...]uint16{dns.TypeA, dns.TypeAAAA} {
		for _, e := range choice.Member.Pod().Endpoints {
			if x.wants(qtype) && e.Addr.Is4() == (qtype == dns.TypeA) {
				x.answer(addressRecord(x.name, e.Addr, 0))
				break
			}
		}
	}
	d.conclude(x, true)
}
