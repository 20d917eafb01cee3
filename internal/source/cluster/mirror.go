package cluster

import (
	"errors"
	"hash/maphash"
	"reflect"
	"strconv"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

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
	held  map[types.NamespacedName]heldObject

	// A scope is synced once it is both: with the right to list but not to watch,
	// Limpet would start, and then serve what is long gone.
	listed, watching bool
	refusedSince     time.Time
}

// A heldObject has only the digest of an EndpointSlice, which the consumer may keep in another form.
type heldObject struct {
	object objects.Object
	digest uint64
}

var digestSeed = maphash.MakeSeed()

func heldOf(o objects.Object) heldObject {
	if slice, ok := o.(*discoveryv1.EndpointSlice); ok {
		if data, err := slice.Marshal(); err == nil {
			return heldObject{digest: maphash.Bytes(digestSeed, data)}
		}
	}
	return heldObject{object: o}
}

func nameOf(o objects.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: o.GetNamespace(), Name: o.GetName()}
}

func newMirror(s scope, in *inbox) *mirror {
	return &mirror{scope: s, inbox: in, held: map[types.NamespacedName]heldObject{}}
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
		m.drop(nameOf(o))
	})
}

func (m *mirror) reached(version string) { m.inbox.update(func() { m.advance(version) }) }

func (m *mirror) replace(all []objects.Object, version string) {
	m.inbox.update(func() {
		m.advance(version)
		present := make(map[types.NamespacedName]bool, len(all))
		for _, o := range all {
			present[nameOf(o)] = true
			m.hold(o)
		}
		for name := range m.held {
			if !present[name] {
				m.drop(name)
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
	if name, now := nameOf(o), heldOf(o); !reflect.DeepEqual(m.held[name], now) {
		m.held[name] = now
		m.inbox.add(m.scope.refOf(o), o)
	}
}

func (m *mirror) drop(name types.NamespacedName) {
	if _, held := m.held[name]; held {
		delete(m.held, name)
		m.inbox.add(finding.Ref{Kind: m.scope.name, Namespace: name.Namespace, Name: name.Name}, nil)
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
