package control_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/api/control"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/test/process"
)

var seeds = flag.Int("seeds", 64, "policies that TestALookUpSaysWhatTheNextRequestGets draws")

func oneOf[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

// A trial is one drawn policy, with pods that change while clients come back.
type trial struct {
	*rig
	rng     *rand.Rand
	policy  snapshot.Policy
	pools   []string
	healths []health
	sent    float64
	// jars has every cookie that each client was given, so that old ones are tried too.
	jars map[int][]string
}

func TestALookUpSaysWhatTheNextRequestGets(t *testing.T) {
	var mu sync.Mutex
	seen := map[control.Outcome]int{}
	// The trials mostly wait for refused dials, so more run at once than there are cores.
	places := make(chan struct{}, 8)
	var trials sync.WaitGroup
	for seed := range uint64(*seeds) {
		places <- struct{}{}
		trials.Go(func() {
			defer func() { <-places }()
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				tr := newTrial(t, rand.New(rand.NewPCG(seed, 0)))
				for range 50 {
					outcome := tr.step()
					mu.Lock()
					seen[outcome]++
					mu.Unlock()
				}
			})
		})
	}
	trials.Wait()
	if t.Log(seen); len(seen) < 7 && !t.Failed() {
		t.Errorf("some outcome was never met: %v", seen)
	}
}

func newTrial(t *testing.T, rng *rand.Rand) *trial {
	maxPins := oneOf(rng, 0, 0, 0, 3, -1)
	tr := &trial{rig: newRig(t, maxPins), rng: rng, healths: make([]health, 4), jars: map[int][]string{}}
	tr.policy = policyOf(oneOf(rng, [][]snapshot.Source{
		nil, {byHeader}, {byQuery}, {byPath}, {byAppCookie}, {byClient}, {byCookie}, {byCookie}, {byLearning},
		{byPath, byQuery}, {byQuery, byCookie}, {byHeader, byClient}, {byLearning, byPath},
	}...)...)
	tr.policy.OnFailure = oneOf(rng, affinity.MoveOnFailure, affinity.WaitOnFailure, affinity.FailOnFailure)
	tr.policy.Wait, tr.policy.RejectMissing = oneOf(rng, 0, time.Hour), rng.IntN(4) == 0
	tr.policy.KeepWhileReady = tr.policy.Has(snapshot.IssuedCookie) && rng.IntN(4) == 0
	// A cookie's new session takes either side by chance, and a look-up then lists both.
	if tr.pools = []string{web}; rng.IntN(4) == 0 && len(tr.policy.Sources) == 1 && !tr.policy.Has(snapshot.IssuedCookie) {
		tr.pools = append(tr.pools, "default/canary")
	}
	balance := affinity.Balance{Placement: oneOf(rng, affinity.Hash, affinity.Hash, affinity.LeastSessions), MaxSessions: oneOf(rng, 0, 0, 2)}
	if maxPins > 0 { // a look-up does not know which pin a full table would evict, and so not the counts
		balance = affinity.Balance{}
	}
	for _, name := range tr.pools {
		tr.rig.pools.Pool(name).SetBalance(balance)
	}
	t.Logf("%v, on-failure %d, wait %v, %+v, %d pins, %v", tr.policy.Sources, tr.policy.OnFailure, tr.policy.Wait, balance, maxPins, tr.pools)
	tr.route(ruleFor(tr.policy, tr.pools...))
	tr.relist()
	return tr
}

func (tr *trial) relist() {
	for _, name := range tr.pools {
		tr.list(name, tr.healths...)
		for _, m := range tr.rig.pools.Pool(name).Members() {
			if addr, _ := m.Pod().Addr(""); addr.Port() != tr.deadPort {
				m.Reached() // or a suspicion could run out between the look-up and the request
			}
		}
	}
}

// A visit is a request, and what an operator might paste to ask about it.
type visit struct {
	target string
	fields []string
	pasted string
}

func (tr *trial) draw(client int) visit {
	room := []string{"7", "team a", "a/b", "é&=", "x", "y", "z", "100%"}[client]
	padded := func(text string) string { return oneOf(tr.rng, "", " ") + text + oneOf(tr.rng, "", " ", "\n") }
	asURL := func(target string) visit {
		return visit{target, nil, padded(oneOf(tr.rng, "http://", "") + "meet.test" + target)}
	}
	source := byHeader
	if len(tr.policy.Sources) > 0 {
		source = oneOf(tr.rng, tr.policy.Sources...)
	}
	// Pasted alone, a value with escapes is another key to a source that does not decode it.
	alone := len(tr.policy.Sources) == 1 || client == 0
	plain := fmt.Sprint("s", client)
	switch source.Kind {
	case snapshot.Query, snapshot.Path:
		escaped := url.PathEscape(room)
		target := "/rooms/" + escaped
		if source.Kind == snapshot.Query {
			escaped = strings.ReplaceAll(url.QueryEscape(room), "+", "%20")
			target = "/?a=b&room=" + escaped
		}
		if !alone || tr.rng.IntN(2) == 0 {
			return asURL(target)
		}
		return visit{target, nil, padded(escaped)}
	case snapshot.AppCookie:
		header := "_ga=GA1.2; sid=" + plain + "; theme=dark"
		return visit{"/", []string{"Cookie", header}, padded(oneOf(tr.rng, plain, "sid="+plain, header, "Cookie: "+header))}
	case snapshot.ClientIP:
		addr := fmt.Sprint("203.0.113.", client)
		if len(tr.policy.Sources) > 1 { // else it might be the header's value too
			return visit{"/", []string{"X-Forwarded-For", addr}, "client " + addr}
		}
		return visit{"/", []string{"X-Forwarded-For", addr}, padded(addr + oneOf(tr.rng, "", ":4711"))}
	case snapshot.IssuedCookie:
		if len(tr.jars[client]) == 0 {
			return asURL("/")
		}
		pair := oneOf(tr.rng, tr.jars[client]...)
		return visit{"/", []string{"Cookie", pair}, padded(oneOf(tr.rng, pair, pair[len("limpet-web="):], "_ga=GA1.2; "+pair, "cookie: a=b; "+pair+"; c=d"))}
	case snapshot.LearnHeader:
		if tr.rng.IntN(3) == 0 {
			return asURL("/?set-header=" + plain)
		}
		return visit{"/", []string{"X-Session", plain}, padded(plain)}
	}
	return visit{"/", []string{"X-Room", plain}, padded(oneOf(tr.rng, "", "X-Room: ") + plain)}
}

func (tr *trial) step() control.Outcome {
	if tr.rng.IntN(3) == 0 {
		tr.healths[tr.rng.IntN(4)] = oneOf(tr.rng, ready, ready, ready, ready, gone, gone, draining, notReady, down, refusing)
		tr.relist()
	}
	client := tr.rng.IntN(8)
	v := tr.draw(client)
	q := control.Query{Value: v.pasted}
	if _, err := fmt.Sscanf(v.pasted, "client %s", &q.Value); err == nil {
		q.Kind = control.KindClient
	}
	if jar := tr.jars[client]; len(jar) > 0 && tr.rng.IntN(8) == 0 {
		tr.end(jar[len(jar)-1])
	}

	// A request gives back its place just after its response.
	process.Eventually(tr, "the last request's end", func() bool { return tr.counted("limpet_http_requests") == tr.sent })
	before, moves := tr.state(), tr.countMoves()
	found := tr.where(q).Locations
	if after := tr.state(); after != before {
		tr.Fatalf("looking for %q changed\n%s\nto\n%s", v.pasted, before, after)
	}
	tr.sent++
	l := found[0]
	if len(found) > 1 && (len(tr.pools) == 1 || l.Key != "") {
		tr.Fatalf("%q has several answers: %+v", v.pasted, found)
	}

	var got result
	if l.Outcome == control.OutcomeWaiting {
		got = tr.sendAndHeal(v)
	} else {
		got = tr.send(v.target, v.fields...)
	}
	if got.cookie != "" {
		tr.jars[client] = append(tr.jars[client], got.cookie)
	}
	if !slices.ContainsFunc(found, func(l control.Location) bool { return tr.agrees(l, got, tr.countMoves()-moves) }) {
		tr.Fatalf("with the pods %v, %q gave\n%+v\nbut %s %q got %+v, with %d moves", tr.healths, v.pasted, found, v.target, v.fields, got, tr.countMoves()-moves)
	}
	return l.Outcome
}

// end ends a cookie's session, as its pod can.
func (tr *trial) end(pair string) {
	session, _ := tr.cookies.Open(web, pair[len("limpet-web="):])
	if pool := tr.rig.pools.Pool(web); pool.Member(session.Ticket.Pod) != nil {
		pool.End(tr.Context(), affinity.Request{Key: session.Key, Mode: affinity.Carried, Ticket: session.Ticket}, pool.Member(session.Ticket.Pod))
	}
}

// sendAndHeal makes every pod ready once the request is seen to wait.
func (tr *trial) sendAndHeal(v visit) result {
	done := make(chan result, 1)
	go func() { done <- tr.send(v.target, v.fields...) }()
	process.Eventually(tr, "the request's wait", func() bool {
		return len(done) > 0 || slices.ContainsFunc(tr.rig.pools.All(), func(p *affinity.Pool) bool { return p.Stats().Waiting > 0 })
	})
	if len(done) > 0 {
		tr.Fatalf("with the pods %v, %q did not wait: %+v", tr.healths, v.pasted, <-done)
	}
	clear(tr.healths)
	tr.relist()
	return <-done
}

func (tr *trial) agrees(l control.Location, got result, moves int) bool {
	switch l.Outcome {
	case control.OutcomeHit:
		return got.pod == l.Pod && moves == 0
	case control.OutcomeMoving:
		return got.pod == l.Pod && moves > 0
	case control.OutcomePredicted:
		return got.pod == l.Pod
	case control.OutcomeWaiting:
		return got.pod == l.Pod || l.Pod == "" && got.pod != ""
	case control.OutcomeRefused:
		return got.status == l.Status && got.refusal == l.Error
	case control.OutcomeEnded:
		if l.Pod != "" {
			return got.pod == l.Pod
		}
	case control.OutcomeBalanced:
	}
	// No pod is named, so none was tried.
	failed := (got.refusal == "pod-unreachable" || got.refusal == "pods-full") && slices.Contains(tr.healths, refusing)
	return failed || got.pod != "" && (l.Outcome == control.OutcomeBalanced || got.cookie != "")
}
