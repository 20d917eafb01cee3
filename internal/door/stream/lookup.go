package stream

import (
	"context"
	"maps"
	"slices"
	"strings"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/lookup"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/upstream/connect"
)

// LookUp says where each port and passthrough host would send a client's next connection or flow.
func (d *Door) LookUp(ctx context.Context, q lookup.Question) (answers []lookup.Answer) {
	if q.URL != nil {
		return nil
	}
	var visit func(r *route, l listening)
	visitHosts := func(hosts *hostTable) {
		for _, name := range slices.Sorted(maps.Keys(*hosts)) {
			visit((*hosts)[name], listening{tcp: true})
		}
	}
	visit = func(r *route, l listening) {
		if r != nil && r.hosts != nil {
			visitHosts(r.hosts)
		} else if r != nil {
			answers = append(answers, r.lookUp(ctx, q, l)...)
		}
	}
	d.mu.Lock()
	ports := maps.Clone(d.ports)
	d.mu.Unlock()
	for _, key := range slices.SortedFunc(maps.Keys(ports), func(a, b portKey) int { return int(a.listen) - int(b.listen) }) {
		tcp := key.protocol == affinity.TCP
		visit(ports[key].route.Load(), listening{tcp: tcp, plain: tcp})
	}
	if hosts := d.hosts.Load(); hosts != nil {
		visitHosts(hosts)
	}
	return answers
}

// listening says how clients come to a route. Only on a plain TCP port can a client id be read.
type listening struct{ tcp, plain bool }

func (r *route) lookUp(ctx context.Context, q lookup.Question, l listening) (answers []lookup.Answer) {
	id, targets := []byte(strings.TrimSpace(q.Value)), []*route{r}
	if r.backends != nil {
		targets = r.backends
	}
	for _, to := range targets {
		if to.pool == nil || to.Pod != nil || !q.Pools(to.Pool) {
			continue
		}
		byID, byClient := l.plain && readsMQTT(&to.Policy), to.Policy.Has(snapshot.ClientIP)
		var source snapshot.Source
		switch {
		case byID && len(id) > 0:
			source.Kind = snapshot.MQTT
		case byClient && q.Client.IsValid():
		case (byID || byClient) && q.Digest != affinity.Key{}:
			if byID {
				source.Kind = snapshot.MQTT
			}
			answers = append(answers, to.peek(ctx, to.Policy.Request(q.Digest, affinity.Pinned), source.String(), l))
			continue
		case byID || byClient:
			answers = append(answers, lookup.Answer{Door: "stream", Pool: to.Pool, Sources: snapshot.Describe(to.Policy.Sources)})
			continue
		default:
			answers = append(answers, to.peek(ctx, to.Policy.ForClient(q.Client), "", l))
			continue
		}
		if r.backends != nil {
			to = r.choose(q.Client, id)
		}
		if to != nil && to.pool != nil {
			answers = append(answers, to.peek(ctx, to.requestFor(q.Client, id), source.String(), l))
		}
	}
	return answers
}

func (r *route) peek(ctx context.Context, request affinity.Request, source string, l listening) lookup.Answer {
	outlook, err := r.pool.Peek(ctx, request)
	a := lookup.Answer{Door: "stream", Pool: r.Pool, Key: request.Key, Mode: request.Mode, Outlook: outlook, Refusal: lookup.RefusalOf(err)}
	if request.Mode == affinity.Pinned {
		a.Source, a.Sources = source, snapshot.Describe(r.Policy.Sources)
	}
	// A server such as MySQL bans a client for connections that say nothing, so only a pod in doubt is tried.
	if l.tcp && a.Member != nil && a.Member.Refusing() {
		tried := a
		a.Dial = func(ctx context.Context) lookup.Answer {
			a := tried
			var err error
			a.Outlook, a.Refusing, err = connect.Retry{Pool: r.pool, Port: r.Port, Request: request}.Peek(ctx, outlook)
			a.Refusal = lookup.RefusalOf(err)
			return a
		}
	}
	return a
}
