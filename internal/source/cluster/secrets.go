package cluster

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"

	"limpet.dev/limpet/internal/finding"
	"limpet.dev/limpet/internal/objects"
)

const (
	secretReaders = 8
	// secretPollEvery is for an account that may get Secrets, but not watch them.
	secretPollEvery = 30 * time.Second
)

// secrets keeps the Secrets that the consumer asks for, and no others. One watch
// of metadata says which have changed, and each of those is then fetched, so
// thousands cost no more connections than one. The inbox's lock guards it.
type secrets struct {
	client *client
	scope  scope
	inbox  *inbox
	queue  workqueue.TypedDelayingInterface[finding.Ref]

	asked   []finding.Ref // as last given; only the consumer's goroutine uses it
	needed  chan struct{} // closed when the first is asked for
	once    sync.Once
	wanted  map[finding.Ref]*wantedSecret
	polling bool
}

type wantedSecret struct {
	secret   *corev1.Secret // nil if there is none
	version  string
	refusals int // in a row
}

func newSecrets(c *client, namespace string, in *inbox) *secrets {
	return &secrets{
		client: c, scope: scope{kind: secretKind, namespace: namespace}, inbox: in,
		queue:  workqueue.NewTypedDelayingQueue[finding.Ref](),
		needed: make(chan struct{}), wanted: map[finding.Ref]*wantedSecret{},
	}
}

func (s *secrets) run(ctx context.Context) {
	var readers sync.WaitGroup
	defer readers.Wait()
	defer s.queue.ShutDown()
	select {
	case <-ctx.Done():
		return
	case <-s.needed: // without TLS, Limpet needs no right to Secrets
	}
	for range secretReaders {
		readers.Go(func() {
			for ref, closed := s.queue.Get(); !closed; ref, closed = s.queue.Get() {
				s.fetch(ctx, ref)
				s.queue.Done(ref)
			}
		})
	}
	follower{client: s.client, scope: s.scope, sink: s}.run(ctx)
}

// want makes refs the Secrets that are kept.
func (s *secrets) want(refs []finding.Ref) {
	if slices.Equal(refs, s.asked) {
		return
	}
	s.asked = slices.Clone(refs)
	s.once.Do(func() { close(s.needed) })
	s.inbox.update(func() {
		wanted := make(map[finding.Ref]*wantedSecret, len(refs))
		for _, ref := range refs {
			if wanted[ref] = s.wanted[ref]; wanted[ref] == nil {
				wanted[ref] = &wantedSecret{}
				s.inbox.loading[ref], s.inbox.complete = true, false
				s.queue.Add(ref)
			}
		}
		for ref, w := range s.wanted {
			if wanted[ref] == nil {
				s.settle(ref, w, nil)
				s.inbox.report(ref.String(), finding.Finding{})
			}
		}
		s.wanted = wanted
	})
}

func (s *secrets) fetch(ctx context.Context, ref finding.Ref) {
	secret, err := s.client.secret(ctx, s.scope.namespace, ref)
	s.inbox.update(func() {
		w := s.wanted[ref]
		right, forbidden := errors.AsType[*rightError](err)
		switch {
		case w == nil:
		case forbidden:
			// One that may not be read must not keep every other host from being served.
			s.settle(ref, w, w.secret)
			s.inbox.report(ref.String(), right.finding(finding.Error))
			w.refusals++
			s.queue.AddAfter(ref, min(time.Duration(w.refusals)*retryEvery, secretPollEvery))
		case err != nil:
			s.queue.AddAfter(ref, wait.Jitter(2*retryEvery, 1))
		default:
			if w.version, w.refusals = "", 0; secret != nil {
				w.version, secret.ResourceVersion = secret.ResourceVersion, ""
			}
			s.settle(ref, w, secret)
			s.inbox.report(ref.String(), finding.Finding{})
			if s.polling {
				s.queue.AddAfter(ref, secretPollEvery)
			}
		}
	})
}

func (s *secrets) settle(ref finding.Ref, w *wantedSecret, secret *corev1.Secret) {
	if s.inbox.loading[ref] {
		delete(s.inbox.loading, ref)
		s.inbox.touch()
	}
	switch {
	case reflect.DeepEqual(w.secret, secret):
	case secret == nil:
		s.inbox.add(ref, nil)
	default:
		s.inbox.add(ref, secret)
	}
	w.secret = secret
}

// secret returns nil for one that does not exist, cannot, or lies outside the one
// namespace that Limpet may have been given.
func (c *client) secret(ctx context.Context, namespace string, ref finding.Ref) (*corev1.Secret, error) {
	if namespace != "" && ref.Namespace != namespace || !validRef(ref) || ref.Namespace == "" {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	secret, err := c.typed.CoreV1().Secrets(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case apierrors.IsForbidden(err):
		return nil, &rightError{"get", secretKind.resource.GroupResource(), ref.Namespace, err}
	case err != nil:
		return nil, err
	}
	trim(secret)
	return secret, nil
}

// validRef says whether an object can have this name. Users write any text in a reference.
func validRef(ref finding.Ref) bool {
	return len(content.IsDNS1123Subdomain(ref.Name)) == 0 && (ref.Namespace == "" || len(content.IsDNS1123Label(ref.Namespace)) == 0)
}

func (s *secrets) put(o objects.Object) {
	s.inbox.mu.Lock()
	defer s.inbox.mu.Unlock()
	if ref := secretKind.refOf(o); s.wanted[ref] != nil {
		s.queue.Add(ref)
	}
}

func (s *secrets) remove(o objects.Object) { s.put(o) }

func (s *secrets) reached(string) {}

func (s *secrets) replace(all []objects.Object, _ string) {
	versions := make(map[finding.Ref]string, len(all))
	for _, o := range all {
		versions[secretKind.refOf(o)] = o.GetResourceVersion()
	}
	s.inbox.mu.Lock()
	defer s.inbox.mu.Unlock()
	for ref, w := range s.wanted {
		// A fetch that is under way may be older than this list.
		if w.version != versions[ref] || w.version == "" {
			s.queue.Add(ref)
		}
	}
}

func (s *secrets) failing(err error) {
	s.inbox.mu.Lock()
	defer s.inbox.mu.Unlock()
	if err == nil {
		s.polling = false
	} else if apierrors.IsForbidden(err) && !s.polling {
		s.polling = true
		s.inbox.health.log.Warn("Secrets cannot be watched, so they are read again at intervals", "every", secretPollEvery, "err", err)
		for ref := range s.wanted {
			s.queue.AddAfter(ref, secretPollEvery)
		}
	}
}
