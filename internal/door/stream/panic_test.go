package stream

import (
	"context"
	"io"
	"testing"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/test/process"
)

// Each fault makes a copy of a route panic for the connections and flows that get it.
var faults = map[string]func(*route){
	"picking": func(r *route) { r.pool = nil },
	"waiting for the store": func(r *route) {
		pool := affinity.NewPool("ns/app", affinity.Options{Store: struct{ affinity.Store }{}})
		pool.Update([]affinity.Pod{*r.pool.Members()[0].Pod()})
		r.pool = pool
	},
	"relaying": func(r *route) {
		r.meter = &meter{share: r.share, opened: r.opened, open: r.open, received: r.received, errors: r.errors, log: r.log} // no sent
	},
}

func TestAPanicCostsOneConnectionOrFlow(t *testing.T) {
	for name, fault := range faults {
		for engine, portable := range engines {
			t.Run(name+"/"+engine, func(t *testing.T) {
				r := newRig(t, Options{}, portable)
				r.serve(r.echoes(1)...)
				for _, protocol := range []affinity.Protocol{affinity.UDP, affinity.TCP} {
					bystander := r.connect(protocol, 0)
					r.ask(bystander)
					port := r.ports[portKey{protocol: protocol}]
					sound := port.route.Load()
					faulty := *sound
					fault(&faulty)
					port.route.Store(&faulty)

					before := panics.Stream.Count()
					if victim, err := r.dial(protocol, loopback, r.addr(protocol)); err == nil { // the reset may come first
						_, _ = io.WriteString(victim, "hello\n")
					}
					process.Eventually(t, "the panic is counted", func() bool { return panics.Stream.Count() > before })
					r.wantOpen(protocol, 1)

					port.route.Store(sound)
					r.ask(bystander)
					newcomer := r.connect(protocol, 0)
					r.ask(newcomer)
					_, _ = bystander.Close(), newcomer.Close()
				}
				ctx, cancel := context.WithTimeout(t.Context(), process.Patience)
				defer cancel()
				process.Check(t, r.Shutdown(ctx))
			})
		}
	}
}
