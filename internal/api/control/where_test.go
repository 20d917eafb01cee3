package control_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/api/control"
	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/session/cookie"
	"limpet.dev/limpet/test/process"
)

// started returns a rig whose first sessions all go to web-0, and then has four pods.
func started(t *testing.T, policy snapshot.Policy, sessions func(r *rig)) *rig {
	t.Parallel()
	r := newRig(t, 0)
	r.route(ruleFor(policy, web))
	r.list(web, ready)
	sessions(r)
	r.list(web, ready, ready, ready, ready)
	return r
}

const first = "default/web-0"

func TestAPinCountsForNothingOnARouteWithoutAffinity(t *testing.T) {
	r := started(t, policyOf(byQuery), func(r *rig) { r.reach("/?room=7") })
	r.expect("7", control.OutcomeHit, first)
	r.route(ruleFor(policyOf(), web))
	mentions(t, r.expect("7", control.OutcomeBalanced, "").Why, "Requests are balanced")
	if changed, err := r.Drop(t.Context(), control.Query{Pool: web, Kind: control.KindKey, Value: "7"}); err != nil || changed.Changed != 1 {
		t.Errorf("dropping the unused pin: %v, %v", changed, err)
	}
}

func TestAMovedCookieLeadsToItsNewPod(t *testing.T) {
	var old string
	r := started(t, policyOf(byCookie), func(r *rig) { old = r.reach("/").cookie })
	r.list(web, gone, ready)
	if l := r.expect(old, control.OutcomeMoving, "default/web-1"); l.From != first {
		t.Errorf("it leaves %q", l.From)
	}
	r.reach("/", "Cookie", old)
	r.list(web, ready, ready)
	l := r.expect(old, control.OutcomeHit, "default/web-1")
	mentions(t, l.Why, "has moved")
	r.expect(l.Key, control.OutcomeHit, "default/web-1")
	for _, value := range []string{old, l.Key} {
		if story, err := r.Why(t.Context(), control.Query{Value: value}); err != nil || story.TotalMoves != 1 || story.Moves[0].To != l.Pod {
			t.Errorf("the story of %s: %+v, %v", value, story, err)
		}
	}
}

func TestAnExpiredCookieHasEnded(t *testing.T) {
	policy := policyOf(byCookie)
	policy.Cookie.Lifetime = time.Hour
	r := started(t, policy, func(*rig) {})
	sealedAt := func(age time.Duration, keys *cookie.Keys) string {
		at := time.Now().Add(-age)
		session := cookie.Session{Key: affinity.RandomKey(), Ticket: affinity.Ticket{Pod: affinity.IDOf(first), Placed: at.UnixMicro()}, Started: at.UnixMilli(), Sealed: at.UnixMilli()}
		return string(keys.For(web, "").Append([]byte("limpet-web="), new(cookie.Scratch), session))
	}
	r.expect(sealedAt(time.Minute, r.cookies), control.OutcomeHit, first)
	r.expect(sealedAt(2*time.Hour, r.cookies), control.OutcomeEnded, "")
	_, err := r.Where(t.Context(), control.Query{Value: sealedAt(0, cookie.Random())})
	mentions(t, fmt.Sprint(err), "present secrets")
	r.route(ruleFor(policyOf(), web))
	r.expect(sealedAt(0, r.cookies), control.OutcomeBalanced, "")
}

func TestAPastedValueIsReadAsRequestsAre(t *testing.T) {
	for name, c := range map[string]struct {
		source snapshot.Source
		target string
		fields []string
		pasted []string
	}{
		"query":  {byQuery, "/?room=team+a", nil, []string{"team a", "team%20a", "team+a", " team%20a\n", "room=team%20a", "http://meet.test/?room=team+a#top", "meet.test?room=team a"}},
		"plus":   {byQuery, "/?room=a%2Bb", nil, []string{"a+b", "a%2Bb"}},
		"path":   {byPath, "/rooms/7", nil, []string{"7", "7 ", "%37", "/rooms/7", "meet.test/rooms/7/chat", "wss://MEET.test:443/x/../rooms/7"}},
		"header": {byHeader, "/", []string{"X-Room", "team%20a"}, []string{"team%20a", "x-room: team%20a"}},
		"cookie": {byAppCookie, "/", []string{"Cookie", "sid=YQ=="}, []string{"YQ==", `"YQ=="`, "sid=YQ==", "_ga=1; sid=YQ==", "Cookie: _ga=1; sid=YQ==", "Set-Cookie: sid=YQ==; Path=/"}},
		"client": {byClient, "/", []string{"X-Forwarded-For", "203.0.113.9"}, []string{"203.0.113.9", "203.0.113.9:4711", "[::ffff:203.0.113.9]"}},
		"token":  {snapshot.Source{Kind: snapshot.JWT, Name: "sub"}, "/", []string{"Authorization", "Bearer e30.eyJzdWIiOiJhbm4ifQ.x"}, []string{"ann", "Bearer e30.eyJzdWIiOiJhbm4ifQ.x"}},
		"own":    {byCookie, "/", nil, []string{"PAIR", "_ga=1; PAIR", "Cookie: _ga=1; PAIR; z=2", "cookie:PAIR"}},
	} {
		t.Run(name, func(t *testing.T) {
			var pair string
			r := started(t, policyOf(c.source), func(r *rig) { pair = r.reach(c.target, c.fields...).cookie })
			for _, pasted := range c.pasted {
				pasted = strings.Replace(pasted, "PAIR", pair, 1)
				want := r.expect(pasted, control.OutcomeHit, first)
				q := control.Query{Pool: "web", Kind: control.KindKey, Value: pasted}
				if got := r.where(q).Locations; len(got) != 1 || got[0].Key != want.Key {
					t.Errorf("%q as a key: %+v", pasted, got)
				}
				if pins, err := r.List(t.Context(), q); pair == "" && (err != nil || pins.Total != 1) {
					t.Errorf("the pins of %q: %+v, %v", pasted, pins, err)
				}
			}
		})
	}
}

func TestAnAmbiguousValueShowsEachReading(t *testing.T) {
	r := started(t, policyOf(byQuery, byHeader, byClient), func(*rig) {})
	for value, requests := range map[string][][]string{
		"team%20a":    {{"/?room=team%20a"}, {"/", "X-Room", "team%20a"}},
		"203.0.113.9": {{"/", "X-Forwarded-For", "203.0.113.9"}, {"/?room=203.0.113.9"}},
	} {
		found := r.where(control.Query{Value: value}).Locations
		if len(found) != len(requests) || found[0].Source == found[1].Source {
			t.Fatalf("%s: %+v", value, found)
		}
		for i, request := range requests {
			if got := r.reach(request[0], request[1:]...); got.pod != found[i].Pod || found[i].Outcome != control.OutcomePredicted {
				t.Errorf("%v reached %s, against %+v", request, got.pod, found[i])
			}
		}
	}
}

func TestPinsAreMovedAndDroppedByTheKeyThatRequestsHave(t *testing.T) {
	r := started(t, policyOf(byQuery), func(*rig) {})
	q := control.Query{Pool: "web", Kind: control.KindKey, Value: "team%20a "}
	for _, q.To = range []string{"web-3", "web-1"} {
		if changed, err := r.Move(t.Context(), q); err != nil || changed.Changed != 1 || r.reach("/?room=team+a").pod != "default/"+q.To {
			t.Errorf("to %s: %v, %v", q.To, changed, err)
		}
	}
	if changed, err := r.Drop(t.Context(), q); err != nil || changed.Changed != 1 || r.pools.Pool(web).Stats().Pins != 0 {
		t.Errorf("dropped %v, %v", changed, err)
	}
}

func TestAURLTakesItsOwnRoute(t *testing.T) {
	r := started(t, policyOf(), func(*rig) {})
	at := func(path string, rule *snapshot.Rule) *snapshot.Rule { rule.Match.Path = path; return rule }
	perPod, closed, secure := ruleFor(policyOf(), web), ruleFor(policyOf(byQuery), web), ruleFor(policyOf(byQuery), web)
	perPod.Backends[0].Pod = &snapshot.PodSelector{From: snapshot.PodFromPath, Prefix: "/pods/"}
	closed.Status, closed.Cause, secure.Filters.RequireTLS = 503, "its Secret is missing", true
	r.route(at("/pods", perPod), at("/closed", closed), at("/secure", secure), at("/plain", ruleFor(policyOf(), web)), at("/ip", ruleFor(policyOf(byClient), web)))

	r.expect("http://meet.test/pods/web-2/x", control.OutcomeHit, r.reach("/pods/web-2/x").pod)
	r.expect("http://meet.test/plain?room=7", control.OutcomeBalanced, "")
	mentions(t, r.expect("http://meet.test/ip", control.OutcomeBalanced, "").Why, "takes its key from client-ip")
	for _, target := range []string{"/pods/web-9", "/closed?room=7", "/secure?room=7", "/nowhere"} {
		l, got := r.expect("http://meet.test"+target, control.OutcomeRefused, ""), r.send(target)
		if l.Status != got.status || l.Error != got.refusal {
			t.Errorf("%s got %+v, against %+v", target, got, l)
		}
	}
}

func TestALookUpCountsNothingAndAsksNoAuthService(t *testing.T) {
	var asked atomic.Int32
	auth := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { asked.Add(1) }))
	defer auth.Close()
	policy := policyOf(byQuery, byClient)
	r := started(t, policy, func(r *rig) { r.reach("/?room=7") })
	policy.Timeout = 100 * time.Hour
	rule := ruleFor(policy, web)
	rule.Filters.Guard = &snapshot.Guard{External: &snapshot.ExternalAuth{Method: "GET", Host: auth.Listener.Addr().String(), Target: snapshot.Template{{Text: "/"}}, Loopback: true}}
	rule.Filters.Limit = &snapshot.Limit{Rates: [2]snapshot.Rate{{Interval: time.Hour}}, RateStatus: 429}
	r.route(rule)
	process.Eventually(t, "the first request's end", func() bool { return r.counted("limpet_http_requests") == 1 })
	before := r.counted("limpet_")
	for range 3 {
		l := r.expect("http://meet.test/?room=7", control.OutcomeHit, first)
		if mentions(t, l.Why, "guard"); time.Until(l.Expires) > 4*time.Hour {
			t.Errorf("the pin now lasts until %s", l.Expires)
		}
		r.where(control.Query{Value: "127.0.0.1"}) // a request from this trusted proxy would count as a doubt
	}
	if after := r.counted("limpet_"); after != before || asked.Load() != 0 {
		t.Errorf("the counters rose by %v, and the auth service was asked %d times", after-before, asked.Load())
	}
	if r.reach("/?room=7", "X-Forwarded-For", "192.0.2.1"); asked.Load() != 1 {
		t.Errorf("a real request asked the auth service %d times", asked.Load())
	}
}

func (r *rig) status() (s control.Status) {
	response, err := http.Get(r.api.URL + "/api/v1/status")
	process.Check(r, err)
	defer response.Body.Close()
	process.Check(r, json.NewDecoder(response.Body).Decode(&s))
	return s
}

func TestAPodThatRefusesConnectionsShows(t *testing.T) {
	policy := policyOf(byQuery)
	policy.OnFailure = affinity.FailOnFailure
	r := started(t, policy, func(r *rig) { r.reach("/?room=7") })
	r.list(web, refusing, ready)
	l, got := r.expect("7", control.OutcomeRefused, first), r.send("/?room=7")
	if mentions(t, l.Why, "takes no connections"); !l.Refusing || l.Status != 503 || got.status != 503 || got.refusal != l.Error {
		t.Errorf("got %+v, against %+v", got, l)
	}
	if s := r.status(); !s.Pools[0].Pods[0].Refusing || len(s.Findings) != 1 || s.Findings[0].Code != control.CodePodRefusing {
		t.Errorf("while requests fail, the status is %+v", s)
	}
	r.list(web, ready, ready)
	r.expect("7", control.OutcomeHit, r.reach("/?room=7").pod)
	process.Eventually(t, "the end of the signs, once a dial has reached the pod", func() bool {
		r.reach("/?room=7")
		s := r.status()
		return !s.Pools[0].Pods[0].Refusing && len(s.Findings) == 0
	})
}

func TestAmongManyServicesThoseThatCouldUseTheKeyAreListed(t *testing.T) {
	t.Parallel()
	r := newRig(t, 0)
	var rules []*snapshot.Rule
	for i := range 300 {
		name := fmt.Sprintf("default/app-%03d", i)
		rule := ruleFor([]snapshot.Policy{policyOf(), policyOf(byCookie), policyOf(byClient), policyOf(byQuery)}[min(i/90, 3)], name)
		rule.Match.Path, rules = fmt.Sprint("/", i), append(rules, rule)
		r.list(name, ready)
	}
	r.route(rules...)
	for _, c := range []struct{ limit, want int }{{0, control.DefaultLocations}, {100, 30}} {
		if found := r.where(control.Query{Value: "7", Limit: c.limit}); found.Total != 30 || len(found.Locations) != c.want || found.Locations[0].Pool != "default/app-270" {
			t.Errorf("with the limit %d: %d of %d, from %+v", c.limit, len(found.Locations), found.Total, found.Locations[0])
		}
	}
	r.reach("/299?room=7")
	if l := r.expect("7", control.OutcomeHit, first); l.Pool != "default/app-299" {
		t.Errorf("the session is in %s", l.Pool)
	}
}

func TestAStreamPortAgrees(t *testing.T) {
	t.Parallel()
	r := newRig(t, 0)
	target := snapshot.Target{Pool: web, Policy: policyOf(byClient)}
	target.Policy.OnFailure = affinity.FailOnFailure
	r.list(web, ready, ready, ready, ready)
	r.apply(&snapshot.Snapshot{Streams: []snapshot.Stream{{Protocol: affinity.TCP, Target: target}}})
	connect := func() string {
		response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + r.streamAddr)
		if err != nil {
			return ""
		}
		defer response.Body.Close()
		_, _ = io.Copy(io.Discard, response.Body)
		return "default/" + response.Header.Get(echo.Header)
	}
	predicted := r.where(control.Query{Value: "127.0.0.1"}).Locations[0]
	if l := r.expect("127.0.0.1", control.OutcomePredicted, predicted.Pod); l.Door != "stream" || connect() != l.Pod {
		t.Fatalf("a connection disagrees with %+v", l)
	}
	r.expect("127.0.0.1", control.OutcomeHit, predicted.Pod)
	mentions(t, r.expect("7", control.OutcomeBalanced, "").Why, "takes its key from client-ip")
	r.list(web, refusing, refusing, refusing, refusing)
	if pod := connect(); pod != "" || !r.expect("127.0.0.1", control.OutcomeRefused, predicted.Pod).Refusing {
		t.Errorf("with every pod refusing, a connection reached %q", pod)
	}
}

func TestAHeadlessServiceAgrees(t *testing.T) {
	t.Parallel()
	r := newRig(t, 0)
	var pods []affinity.Pod
	for i := range 8 {
		pods = append(pods, affinity.Pod{Name: fmt.Sprint("default/", i), State: affinity.Ready, Endpoints: []affinity.Endpoint{{Addr: netip.AddrFrom4([4]byte{192, 0, 2, byte(i)})}}})
	}
	r.pools.Pool(web).Update(pods)
	r.apply(&snapshot.Snapshot{Services: []snapshot.Service{{Namespace: "default", Name: "web", Pool: web, Headless: true, Policy: policyOf(byClient)}}})
	predicted := r.where(control.Query{Value: "127.0.0.1"}).Locations[0]
	reply, _, err := (&dns.Client{Net: "tcp", Timeout: time.Minute}).Exchange(new(dns.Msg).SetQuestion("web.default.svc.cluster.local.", dns.TypeA), r.dnsAddr)
	process.Check(t, err)
	pod := fmt.Sprint("default/", net.IP.To4(reply.Answer[0].(*dns.A).A)[3])
	if l := r.expect("127.0.0.1", control.OutcomeHit, pod); predicted.Pod != pod || predicted.Outcome != control.OutcomePredicted || l.Door != "dns" {
		t.Errorf("the answer named %s, against %+v", pod, predicted)
	}
}
