package demo

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/miekg/dns"

	"limpet.dev/limpet/internal/app/serve"
)

const clients = 100

func headless(ctx context.Context, s *stage) (outcome, error) {
	return compare("%d of %d clients were sent to several pods in 5 lookups", func(withLimpet bool, t tally) error {
		service := map[bool]string{false: "ignored", true: "sticky"}[withLimpet]
		return t.visit(clients, 5, func(client, _ int) (string, error) { return s.lookUp(ctx, service, client) })
	})
}

// lookUp returns the address that the client would connect to.
func (s *stage) lookUp(ctx context.Context, service string, client int) (string, error) {
	query := new(dns.Msg).SetQuestion(service+".default.svc.cluster.local.", dns.TypeA).SetEdns0(dns.DefaultMsgSize, false)
	options := query.IsEdns0()
	options.Option = append(options.Option, &dns.EDNS0_SUBNET{
		Code: dns.EDNS0SUBNET, Family: 1, SourceNetmask: 32, Address: clientAddr(client).AsSlice(),
	})
	answer, _, err := (&dns.Client{Timeout: patience}).ExchangeContext(ctx, query, s.replicas[0].Addr(serve.DNS).String())
	if err != nil {
		return "", err
	}
	if len(answer.Answer) > 0 {
		// Cluster DNS shuffles its answer, and a client takes the first.
		if a, ok := answer.Answer[rand.N(len(answer.Answer))].(*dns.A); ok {
			return a.A.String(), nil
		}
	}
	return "", fmt.Errorf("%s has no address: %s", service, dns.RcodeToString[answer.Rcode])
}
