package cluster

import (
	"errors"
	"reflect"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// rightsGrace is how long a refusal may last at the start before Run gives up. A
// new binding, or a new API server, takes a moment to know of rights.
const rightsGrace = 5 * time.Second

// A mirror is the sink of one scope. It passes on only what differs from what it
// holds, and shares its objects with the consumer. The inbox's lock guards it.
type mirror struct {
	scope scope
	inbox *inbox
	held  map[finding.Ref]objects.Object

	// A scope is synced once it is both: with the right to list but not to watch,
	// Limpet would start, and then serve what is long gone.
	listed, watching bool
	refusedSince     time.Time
}

func newMirror(s scope, in *inbox) *mirror {
	return &mirror{scope: s, inbox: in, held: map[finding.Ref]objects.Object{}}
}

func (k kind) refOf(o objects.Object) finding.Ref {
	return finding.Ref{Kind: k.name, Namespace: o.GetNamespace(), Name: o.GetName()}
}

func (m *mirror) put(o objects.Object) {
	m.inbox.update(func() {
		m.advance(o.GetResourceVersion())
		m.hold(o)
	})
}

func (m *mirror) remove(o objects.Object) {
	m.inbox.update(func() {
		m.advance(o.GetResourceVersion())
		m.drop(m.scope.refOf(o))
	})
}

func (m *mirror) reached(version string) { m.inbox.update(func() { m.advance(version) }) }

func (m *mirror) replace(all []objects.Object, version string) {
	m.inbox.update(func() {
		m.advance(version)
		present := make(map[finding.Ref]bool, len(all))
		for _, o := range all {
			present[m.scope.refOf(o)] = true
			m.hold(o)
		}
		for ref := range m.held {
			if !present[ref] {
				m.drop(ref)
			}
		}
		m.listed = true
		if m.watching {
			delete(m.inbox.unsynced, m.scope.name)
		}
	})
}

func (m *mirror) hold(o objects.Object) {
	o.SetResourceVersion("")
	if ref := m.scope.refOf(o); !reflect.DeepEqual(m.held[ref], o) {
		m.held[ref] = o
		m.inbox.add(ref, o)
	}
}

func (m *mirror) drop(ref finding.Ref) {
	if m.held[ref] != nil {
		delete(m.held, ref)
		m.inbox.add(ref, nil)
	}
}

func (m *mirror) advance(version string) {
	if m.scope.name == string(objects.EndpointSlice) {
		m.inbox.version, m.inbox.news = 0, true
		if n, err := strconv.ParseUint(version, 10, 64); err == nil { // not every server's versions are numbers
			m.inbox.version = n
		}
	}
}

func (m *mirror) failing(err error) {
	in, name := m.inbox, m.scope.name
	in.update(func() {
		right, forbidden := errors.AsType[*rightError](err)
		if !forbidden && !apierrors.IsUnauthorized(err) {
			m.refusedSince = time.Time{}
		} else if m.refusedSince.IsZero() {
			m.refusedSince = time.Now()
		}
		m.watching = err == nil
		if m.watching && m.listed || forbidden && !m.scope.required() {
			delete(in.unsynced, name)
		}
		if forbidden && m.scope.unasked {
			err, forbidden = nil, false
		}

		switch lasting := !m.refusedSince.IsZero() && time.Since(m.refusedSince) > rightsGrace; {
		case lasting && in.unsynced[name]:
			in.fail(err)
		case forbidden && lasting && m.scope.required():
			in.report(name, right.finding(finding.Error))
		case forbidden && lasting:
			in.report(name, right.finding(finding.Warning))
		case err == nil:
			in.report(name, finding.Finding{})
		}
		if !forbidden {
			in.health.note(name, err)
		}
	})
}
