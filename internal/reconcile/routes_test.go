package reconcile

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/ownership"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/test/certs"
)

func TestChangesOfRoutesGatherAndRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var doors history
		const slow = 100 * time.Millisecond
		e := newEngine(func(s *snapshot.Snapshot) {
			if doors.note(fmt.Sprint(len(s.Services))); len(s.Services) == 4 {
				time.Sleep(slow)
			}
		})
		expect := func(when string, pods int, services ...string) {
			t.Helper()
			if doors.expect(t, when, services...); len(e.members("web")) != pods {
				t.Fatalf("%s: the pool has %v, want %d pods", when, e.members("web"), pods)
			}
		}
		e.start(t)
		pass(time.Hour)
		expect("before the first batch", 0)
		e.send(serviceNamed("web"))
		e.send(sliceOf("web", 1))
		expect("a lone slice", 1, "1")

		e.send(serviceNamed("x"))
		pass(gather - time.Millisecond)
		e.send(serviceNamed("y"))
		expect("while they gather", 1)
		pass(time.Millisecond)
		expect("once they have", 1, "3")

		e.send(serviceNamed("z"), sliceOf("web", 2))
		expect("a Service with a slice", 2, "4")

		pass(slow)
		e.send(serviceNamed("held"), sliceOf("web", 3))
		pass(2*slow - time.Millisecond)
		expect("during the rest", 3)
		pass(time.Millisecond)
		expect("after it", 3, "5")
	})
}

// site is an Ingress whose Secret has its name.
func site(t *testing.T, namespace, name string) objects.Change {
	return parse(t, fmt.Sprintf(`{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {namespace: %s, name: %s}, spec: {ingressClassName: limpet,
  tls: [{hosts: [%[2]s.test], secretName: %[2]s}],
  rules: [{host: %[2]s.test, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}}]}}`, namespace, name))[0]
}

func secretOf(t *testing.T, namespace, name string) objects.Change {
	secret := parse(t, certs.NewCA(t).Issue(name+".test").Secret(name, nil))[0]
	secret.Object.SetNamespace(namespace)
	secret.Ref.Namespace = namespace
	return secret
}

// A history has a line for each snapshot since the last look.
type history struct {
	mu    sync.Mutex
	lines []string
}

func (h *history) note(line string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lines = append(h.lines, line)
}

// add notes the namespaces of the hosts, and the number of certificates.
func (h *history) add(s *snapshot.Snapshot) {
	var owners []string
	for _, host := range s.Site.Hosts {
		owners = append(owners, host.Rules[0].Owner.Namespace)
	}
	pairs := slices.DeleteFunc(slices.Clone(s.Site.Certificates), func(c snapshot.Certificate) bool { return c.Pair == nil })
	h.note(fmt.Sprint(owners, len(pairs)))
}

func (h *history) expect(t *testing.T, when string, want ...string) {
	t.Helper()
	h.mu.Lock()
	defer h.mu.Unlock()
	if !slices.Equal(h.lines, want) {
		t.Fatalf("%s: the doors got %q, want %q", when, h.lines, want)
	}
	h.lines = nil
}

func TestRoutesWaitWhileASecretLoads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var doors history
		e := newEngine(doors.add)
		e.start(t)

		// A replica that has yet to serve waits for as long as it takes.
		e.send(serviceNamed("web"), site(t, "a", "one"))
		e.send(site(t, "a", "two"), sliceOf("web", 1))
		pass(time.Hour)
		if doors.expect(t, "while it loads"); len(e.members("web")) != 1 || len(e.Findings()) > 0 {
			t.Errorf("the pool has %v; findings: %v", e.members("web"), e.Findings())
		}
		e.load(secretOf(t, "a", "one"))
		doors.expect(t, "with the Secret", "[a] 1")

		// The second Ingress's never comes.
		e.send(serviceNamed("later"))
		pass(maxLoading - time.Millisecond)
		doors.expect(t, "while the next loads")
		pass(time.Millisecond)
		doors.expect(t, "when it is given up, and for what waited", "[a a] 1", "[a a] 1")
	})
}

// A fakeRecord is a record of owners that only the test, as another replica, writes.
type fakeRecord chan string

func (r fakeRecord) Save(context.Context, ownership.Stored, string) error { return nil }

func (r fakeRecord) Follow(ctx context.Context, seen func(ownership.Stored, error)) {
	for text := ""; ; {
		seen(ownership.Stored{Text: text}, nil)
		select {
		case text = <-r:
		case <-ctx.Done():
			return
		}
	}
}

func TestAHostThatIsOverruledWaitsForItsCA(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var doors history
		e, record := newEngine(func(s *snapshot.Snapshot) {
			rule := s.Site.Hosts[0].Rules[0]
			doors.note(fmt.Sprint(rule.Owner.Namespace, " ", rule.Backends[0].Status))
		}), make(fakeRecord)
		e.owners = ownership.NewKeeper(record, e.opts.Log)
		e.start(t)
		theirs, ca := site(t, "default", "shop"), parse(t, certs.NewCA(t).ConfigMap("ca"))[0]
		e.send(append(parse(t, `{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {namespace: a, name: web}, spec: {ports: [{port: 80}]}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: BackendTLSPolicy, metadata: {name: web}, spec: {targetRefs: [{group: "", kind: Service, name: web}],
  validation: {hostname: web.test, caCertificateRefs: [{group: "", kind: ConfigMap, name: ca}]}}}`), site(t, "a", "shop"), theirs)...)
		e.load()
		if doors.expect(t, "at first", "a 0"); e.fake().wanted[ca.Ref] {
			t.Fatal("the refused Ingress's CA is in use already")
		}

		record <- "default host shop.test\n"
		pass(time.Second)
		if doors.expect(t, "while its CA loads"); !e.fake().wanted[ca.Ref] {
			t.Fatal("the new owner's CA is not asked for")
		}
		e.load(ca)
		doors.expect(t, "with its CA", "default 0")
	})
}

func TestAChangeKeepsTheOtherRoutesAndTheRightPools(t *testing.T) {
	const service = "{apiVersion: v1, kind: Service, metadata: {namespace: a, name: %s}, spec: {ports: [{port: 80}]}}\n---\n"
	const ingress = `{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {namespace: a, name: %s}, spec: {ingressClassName: limpet,
  rules: [{host: %[1]s.test, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: %s, port: {number: 80}}}}]}}]}}` + "\n---\n"
	e := newEngine(func(*snapshot.Snapshot) {})
	expectInUse := func(want ...string) {
		t.Helper()
		var got []string
		for _, pool := range e.opts.Pools.InUse() {
			got = append(got, pool.Name())
		}
		if !slices.Equal(got, want) {
			t.Errorf("the pools in use are %q, want %q", got, want)
		}
	}
	e.consume(batchOf(parse(t, fmt.Sprintf(service, "one")+fmt.Sprintf(service, "two")+fmt.Sprintf(service, "three")+
		fmt.Sprintf(ingress, "first", "one")+fmt.Sprintf(ingress, "second", "two"))...))
	expectInUse("a/one", "a/two")
	first := e.Snapshot().Site.Hosts[0].Rules[0]

	e.consume(batchOf(parse(t, fmt.Sprintf(ingress, "second", "three"))...))
	expectInUse("a/one", "a/three")
	if e.Snapshot().Site.Hosts[0].Rules[0] != first {
		t.Error("the other Ingress was compiled again")
	}
	e.consume(batchOf(objects.Change{Ref: objects.Service.Ref("a", "three")}))
	expectInUse("a/one")
}
