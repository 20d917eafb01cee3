package rules

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"sync"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/lookup"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/clientaddr"
	"limpet.dev/limpet/internal/upstream/connect"
)

// LookUp makes up the request that a question describes, and takes it through the stages that choose
// a pod. It leaves out those that guard, count, wait or forward, and only peeks at the pool.
func LookUp(ctx context.Context, routers []*Router, q lookup.Question) []lookup.Answer {
	l := &look{Question: q, seen: map[way]bool{}}
	routers = slices.Clone(routers)
	for i, router := range routers {
		quiet := *router
		quiet.clients.Doubts, routers[i] = unheardDoubts(), &quiet
	}
	if q.URL != nil {
		l.byURL(ctx, routers)
		return l.answers
	}
	tried := map[*rule]bool{}
	for _, l.router = range routers {
		hosts := maps.Collect(l.router.hosts.All())
		for _, name := range slices.Sorted(maps.Keys(hosts)) {
			for r := range hosts[name].paths.All {
				if !tried[r] && r.Filters.Redirect == nil {
					tried[r] = true
					l.byRule(ctx, r)
				}
			}
		}
	}
	return l.answers
}

var unheardDoubts = sync.OnceValue(func() *clientaddr.Reporter {
	return clientaddr.NewReporter("http", slog.New(slog.DiscardHandler), nil)
})

// anyClient stands in where the question names none. It is an address for documentation.
var anyClient = netip.MustParseAddr("192.0.2.1")

// A look is one question on its way through the routes.
type look struct {
	lookup.Question
	router  *Router
	seen    map[way]bool
	answers []lookup.Answer
}

// A way is all that decides a request's pod. Many rules share one, and it gets one answer.
type way struct {
	pool, port, sources string
	key                 affinity.Key
	ticket              affinity.Ticket
	onFailure           affinity.OnFailure
	waits, doubtful     bool
}

// head returns that of a GET for / with no fields.
func (l *look) head() *message.Request {
	conn := &message.Conn{Peer: netip.AddrPortFrom(cmp.Or(l.Client, anyClient), 1), Named: true}
	return &message.Request{Method: text.Bytes(http.MethodGet), Path: text.Bytes("/"), Proto: "HTTP/1.1", Conn: conn}
}

// enter starts an exchange as if routing had found the rule.
func (l *look) enter(r *rule, head *message.Request) *Exchange {
	x := &Exchange{}
	x.router, x.rule = l.router, r
	x.req.Begin(head, &l.router.clients)
	x.req.Raw, x.req.Path, x.todo = text.View(head.Path), text.View(head.Path), []stage{newBackendChoice(r)}
	if s := newClosedRule(r); s != nil {
		x.todo[0] = s
	}
	return x
}

// follow runs the exchange's stages up to the pick, and adds the answer, which starts as a.
func (l *look) follow(ctx context.Context, x *Exchange, a lookup.Answer) {
	for step := next; ; {
		if step != next {
			l.add(x, answered(x, a))
			return
		}
		s := x.todo[0]
		x.todo = x.todo[1:]
		switch s := s.(type) {
		case headerFilter, closed, *hostScript, tlsRedirect, appRoot, script, afterScript, notFound, *backend, key:
			step = s.run(x)
		case split:
			if step = s.run(x); l.isByChance(x) {
				l.followEach(ctx, x, a)
				return
			}
		case subset:
			l.followSubset(ctx, x, a, uint64(s))
			return
		case namedPod:
			l.add(x, namedAnswer(x, s, a))
			return
		case pick:
			l.peek(ctx, x, s, a)
			return
		}
	}
}

// isByChance reports whether the weights, which have just chosen a backend, might choose another next time.
func (l *look) isByChance(x *Exchange) bool {
	if c := x.rule.Canary; c != nil && canaryWish(x, c) != "" {
		return false
	}
	h, lot := homeBackend(x)
	_, again := homeBackend(x)
	return x.rule.Canary != nil && x.rule.Canary.Unsticky && h.mode != affinity.Keyless || h.backend == nil && lot != again
}

func (l *look) followEach(ctx context.Context, x *Exchange, a lookup.Answer) {
	for _, b := range x.rule.backends {
		if b.Weight > 0 || x.rule.weight == 0 {
			x.state = state{router: x.router, site: x.site, rule: x.rule, todo: []stage{b}}
			l.follow(ctx, x, a)
		}
	}
}

func (l *look) followSubset(ctx context.Context, x *Exchange, a lookup.Answer, size uint64) {
	first, todo := x.session.Key, x.todo
	if x.session.Mode != affinity.Pinned || l.Digest != (affinity.Key{}) {
		size = 1
	}
	a.Subset = int(size)
	for n := range size {
		x.session.Key, x.todo = nthOfSubset(first, n), todo
		l.follow(ctx, x, a)
	}
}

func (l *look) add(x *Exchange, a lookup.Answer) {
	if a.Door = "http"; x.rule != nil {
		a.Route, a.Guarded = x.rule.owner, x.rule.Filters.Guard != nil || x.rule.Filters.ClientAuth != nil
	}
	a.HostNamed = x.site != nil && x.site != &noHost && x.site != x.router.hosts.Find("") && l.URL.Host != ""
	if b := x.backend; b != nil {
		a.Pool, a.Sources = b.Pool, snapshot.Describe(b.Policy.Sources)
	}
	l.answers = append(l.answers, a)
}

// answered is for a request that a stage has answered.
func answered(x *Exchange, a lookup.Answer) lookup.Answer {
	a.Refusal = &lookup.Refusal{Status: x.Status, Text: "the route answers by itself"}
	if location, ok := x.Header.Get("Location"); ok {
		a.Refusal.Text = fmt.Sprintf("the route redirects to %.200q", location)
	}
	if r := x.refused; r != nil {
		a.Refusal.Code, a.Refusal.Text = r.code, cmp.Or(x.detail, r.text)
	}
	return a
}

func (r *refusal) told() *lookup.Refusal {
	return &lookup.Refusal{Status: r.status, Code: r.code, Text: r.text}
}

func namedAnswer(x *Exchange, b namedPod, a lookup.Answer) lookup.Answer {
	m, _ := b.Pod.Find(b.pool, x.req.Host, x.req.Path)
	switch a.Mode = affinity.Direct; {
	case m == nil:
		a.Refusal = unknownPod.told()
	case !serves(m):
		a.Pod, a.PodName, a.Refusal = m.ID(), m.Name(), podNotReady.told()
	default:
		a.Pod, a.PodName, a.Member = m.ID(), m.Name(), m
		a.Dial = func(ctx context.Context) lookup.Answer {
			a := a
			if err := connect.Refuses(ctx, m, b.Port); err != nil {
				a.Member, a.Refusing, a.Refusal = nil, []*affinity.Member{m}, refusalOf(err).told()
			}
			return a
		}
	}
	return a
}

// peek takes the place of the stage pick.
func (l *look) peek(ctx context.Context, x *Exchange, b pick, a lookup.Answer) {
	s := &x.session
	if l.Digest != (affinity.Key{}) {
		l.takeDigest(x)
	} else if x.source != nil && !l.supplies(b.backend, x.source) {
		l.add(x, lookup.Answer{})
		return
	}
	if a.Key, a.Mode = s.Key, s.Mode; a.Key != (affinity.Key{}) && x.source != nil {
		a.Source = cmp.Or(a.Source, x.source.String())
	} else {
		a = lookup.Answer{}
	}
	if s.Mode == affinity.Carried {
		a.Ticket = s.Ticket.Pod
	}
	w := way{b.Pool, b.Port, snapshot.Describe(b.Policy.Sources), a.Key, s.Ticket, b.Policy.OnFailure, b.Policy.Wait > 0, a.Doubtful}
	if l.seen[w] {
		return
	}
	l.seen[w] = true

	var err error
	a.Outlook, err = b.pool.Peek(ctx, *b.request(x))
	if a.Key != s.Key || a.Key == (affinity.Key{}) { // a new session's key is random
		a.Member = nil
	}
	if err != nil {
		a.Refusal = refusalOf(err).told()
	}
	l.add(x, a)
	if a.Member == nil {
		return
	}
	retry, added := x.retry, &l.answers[len(l.answers)-1]
	retry.Keep, a = x.keeps(a.Member), *added
	added.Dial = func(ctx context.Context) lookup.Answer {
		a := a
		var err error
		if a.Outlook, a.Refusing, err = retry.Peek(ctx, a.Outlook); err != nil {
			a.Refusal = refusalOf(err).told()
		}
		return a
	}
}
