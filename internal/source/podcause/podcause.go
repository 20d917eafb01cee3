// Package podcause works out why pods stop serving, from what Kubernetes records of them.
//
// It needs no watch of its own. It is shown every change of a Pod, before changes are merged, and
// reads a pod's owners only when it is asked about a deletion.
package podcause

import (
	"context"
	"hash/maphash"
	"maps"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"limpet.dev/limpet/internal/hold"
	"limpet.dev/limpet/internal/kubeapi"
	"limpet.dev/limpet/internal/session/journal"
)

const (
	// keepOver is how long a pod's trouble is remembered once the pod is ready or gone.
	keepOver = time.Minute
	// maxNewHolds bounds the holds that wait for their owners to be read.
	maxNewHolds = 1024
)

// A Witness remembers the pods that are in trouble, and about 40 bytes of each other pod of a ReplicaSet.
type Witness struct {
	owners   owners
	newHolds chan *deletion
	seed     maphash.Seed

	mu       sync.Mutex
	troubles map[types.UID]*trouble
	holds    map[types.UID]*deletion // what was asked for as each hold began
	// These are the pods that a ReplicaSet counts, by hashes of UIDs.
	setOf  map[uint64]uint64
	active map[uint64]int
}

// A trouble is one time for which a pod is not ready, or its end.
type trouble struct {
	journal.Evidence
	deletion *deletion // if its owners must tell more
	deleted  bool
	// over is when the pod recovered or went.
	over      time.Time
	recovered bool
}

// New returns a witness that reads owners through api.
func New(api *kubeapi.Client) *Witness {
	return &Witness{
		owners: owners{api: api}, newHolds: make(chan *deletion, maxNewHolds), seed: maphash.MakeSeed(),
		troubles: map[types.UID]*trouble{}, holds: map[types.UID]*deletion{}, setOf: map[uint64]uint64{}, active: map[uint64]int{},
	}
}

// Run reads why each hold began, while the owners still show it, until ctx ends.
func (w *Witness) Run(ctx context.Context) {
	for tick := time.Tick(keepOver / 2); ; {
		select {
		case <-ctx.Done():
			return
		case d := <-w.newHolds:
			w.owners.judge(ctx, d)
		case now := <-tick:
			w.mu.Lock()
			maps.DeleteFunc(w.troubles, func(_ types.UID, t *trouble) bool { return !t.over.IsZero() && now.Sub(t.over) > keepOver })
			w.mu.Unlock()
			w.owners.forget(now.Add(-keepOver))
		}
	}
}

// Changed takes a change of a pod that a watch has reported.
func (w *Witness) Changed(pod *corev1.Pod, gone bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.see(pod, gone, w.count(pod, gone))
}

// Listed takes all the pods that there are. What has happened to them may be long ago.
func (w *Witness) Listed(pods []*corev1.Pod) {
	w.mu.Lock()
	defer w.mu.Unlock()
	clear(w.setOf)
	clear(w.active)
	present := map[types.UID]bool{}
	for _, pod := range pods {
		w.count(pod, false)
		if w.see(pod, false, 0); w.troubles[pod.UID] != nil || w.holds[pod.UID] != nil {
			present[pod.UID] = true
		}
	}
	maps.DeleteFunc(w.holds, func(uid types.UID, _ *deletion) bool { return !present[uid] })
	for uid, t := range w.troubles {
		if !present[uid] {
			t.end()
		}
	}
}

// count returns how many pods the pod's ReplicaSet had before this change, or zero if it was not one of them.
func (w *Witness) count(pod *corev1.Pod, gone bool) (before int) {
	id := maphash.String(w.seed, string(pod.UID))
	if set, counted := w.setOf[id]; counted {
		before = w.active[set]
		delete(w.setOf, id)
		if w.active[set]--; before == 1 {
			delete(w.active, set)
		}
	}
	if owner := hold.OwnerOf(pod, "ReplicaSet"); owner != nil && !gone && pod.DeletionTimestamp == nil && !hasEnded(pod) {
		set := maphash.String(w.seed, string(owner.UID))
		w.setOf[id] = set
		w.active[set]++
	}
	return before
}

func (t *trouble) end() {
	if t.over.IsZero() {
		t.over = time.Now()
	}
}

func (w *Witness) see(pod *corev1.Pod, gone bool, siblings int) {
	mark := hold.MarkOf(pod)
	held := w.noteHold(pod, mark, gone, siblings)
	t, deleted := w.troubles[pod.UID], gone || pod.DeletionTimestamp != nil
	if !deleted && !troubled(pod) {
		if t != nil {
			t.recovered = true
			t.end()
		}
		return
	}
	if t == nil || !t.over.IsZero() {
		t = &trouble{}
		w.troubles[pod.UID] = t
	}
	// The first precise cause stands: a pod that is deleted is then killed, and one whose node is lost is then deleted.
	switch {
	case t.deleted, t.Cause != "" && !t.Cause.Vague():
	case deleted:
		t.Evidence, t.deletion = ofDeletion(pod, mark, held, siblings)
		t.Episode, t.deleted = string(pod.UID), true
	default:
		t.Evidence = ofStatus(pod, mark)
		t.Episode = string(pod.UID) + "/" + strconv.FormatInt(condition(pod, corev1.PodReady).LastTransitionTime.Unix(), 10)
	}
	if gone {
		t.end()
	}
}

// noteHold returns the deletion that the pod's hold has put off, if this replica saw it being asked for.
func (w *Witness) noteHold(pod *corev1.Pod, mark hold.Mark, gone bool, siblings int) *deletion {
	d := w.holds[pod.UID]
	switch {
	case gone || !mark.Held():
		delete(w.holds, pod.UID)
	case d == nil && siblings > 0 && mark.Detached && mark.By == hold.Deletion:
		from := metav1.OwnerReference{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: mark.From.ReplicaSet, UID: mark.From.UID}
		d = &deletion{namespace: pod.Namespace, name: pod.Name, owner: from, byOwner: true, asked: mark.Since, seen: time.Now()}
		select {
		case w.newHolds <- d:
			w.holds[pod.UID] = d
		default:
		}
	}
	return d
}

// Explain implements [journal.Options.Explain]. It may ask the API server.
func (w *Witness) Explain(ctx context.Context, uid string, by time.Time) (journal.Evidence, bool) {
	w.mu.Lock()
	var t trouble
	if found := w.troubles[types.UID(uid)]; found != nil {
		t = *found
	}
	w.mu.Unlock()
	if t.Cause == "" || t.recovered && t.over.Before(by) {
		return journal.Evidence{}, false
	}
	if t.deletion != nil {
		judged := w.owners.judge(ctx, t.deletion)
		t.Cause, t.Detail = judged.Cause, judged.Detail
	}
	return t.Evidence, true
}
