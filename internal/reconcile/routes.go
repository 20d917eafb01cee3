package reconcile

import (
	"context"
	"slices"
	"time"

	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// maxLoading is how long a replica that serves waits for a Secret or ConfigMap, with every
// change of routes held up, before it goes on as if that were missing.
const maxLoading = 5 * time.Second

// updateRoutes empties the queue and, if that changes anything that is used, gives the doors a new snapshot.
func (e *Engine) updateRoutes(ctx context.Context) {
	forced := e.queue.forced
	e.queue.forced, e.busy = false, 0
	e.problems.set(&e.problems.source, e.sourceFindings)
	if used := e.admit(func(finding.Ref) bool { return true }); !used && !forced {
		return
	}
	e.compile(forced)
	// Until the Secrets that a result names are here, the doors keep the one before. Other changes
	// stay in the queue, or a stream of them, each naming another Secret, could keep it from ending.
	for e.result != nil && e.awaitSecrets(ctx) && e.admit(isSecret) {
		e.settle()
		e.compile(false)
	}
	if e.result != nil && ctx.Err() == nil {
		e.applyToDoors()
		e.reloads.Inc()
		e.settle() // only now, since its time grows with the hosts
		e.checkReplicas(true)
	}
	e.queue.rest(time.Now(), e.busy)
}

// settle gives the record of owners the result's claims. It must come between any two compiles.
func (e *Engine) settle() {
	claims := e.result.Claims
	e.beside(func() { e.owners.Settled(claims) })
}

func isSecret(ref finding.Ref) bool {
	return ref.Kind == string(objects.Secret) || ref.Kind == string(objects.ConfigMap)
}

// admit moves changes from the queue to the set, and reports whether any is used.
func (e *Engine) admit(which func(finding.Ref) bool) bool {
	var ingresses []finding.Ref // the status writer watches theirs
	for ref, change := range e.queue.changes {
		switch {
		case !which(ref):
			continue
		case e.used(change):
			if e.changed = append(e.changed, ref); ref.Kind == string(objects.Service) {
				e.edited[ref] = true
			}
		case ref.Kind == string(objects.Ingress):
			ingresses = append(ingresses, ref)
		}
		e.set.Apply(change)
		delete(e.queue.changes, ref)
	}
	if len(e.queue.changes) == 0 {
		e.queue.changes = map[finding.Ref]objects.Change{} // one that was large keeps its memory
	}
	if result := e.compiler.Refresh(&e.set, ingresses); result != nil {
		e.result, e.problems.changed = result, true
	}
	return len(e.changed) > 0
}

// awaitSecrets asks for those that the result names, and reports whether any was new.
// A replica that has yet to serve waits for as long as they take.
func (e *Engine) awaitSecrets(ctx context.Context) bool {
	if e.Snapshot() != nil && slices.Equal(e.wanted, e.result.Secrets) {
		return false
	}
	e.wanted = e.result.Secrets
	loaded := e.source.Want(e.wanted)
	if loaded == nil {
		return false
	}
	waiting := ctx
	if e.Snapshot() != nil {
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(ctx, maxLoading)
		defer cancel()
	}
	e.followPods(loaded, waiting.Done())
	e.take()
	return ctx.Err() == nil
}

// compile leaves every pool up to date, so that no route is served before its pods are known.
func (e *Engine) compile(everything bool) {
	var update compile.Update
	set, reads := e.set.WithoutPods()
	changed, named := e.changed, e.named
	everything = everything || e.reads == nil || e.reads.Len() > e.maxReads
	e.beside(func() {
		if held, overruled := e.owners.Held(); everything || overruled {
			update = e.compiler.All(set, held)
		} else {
			update = e.compiler.Update(set, held, changed)
		}
		if update.Snapshot == nil {
			return
		}
		named = namedPools(named, update)
		e.opts.Pools.Retain(named)
		for i := range update.Part.Snapshot.Services {
			service := &update.Part.Snapshot.Services[i]
			pool := e.opts.Pools.Pool(service.Pool)
			pool.SetBalance(service.Balance)
			pool.SetEpochs(service.AppHeaders)
		}
	})
	if e.changed, e.named = nil, named; update.Touched == nil {
		e.reads, e.maxReads = reads, 2*reads.Len()+1000
	} else {
		e.reads.Add(reads)
	}
	result := update.Result
	if e.problems.set(&e.problems.routes, result.Findings); result.Snapshot == nil {
		// The last routes stay, and their pools go on. Any change may be the cure.
		if e.reads, result = nil, e.result; result == nil {
			return
		}
	}

	before := e.podBackends()
	for _, pod := range slices.Concat(before, result.PodBackends) {
		if hasRef(before, pod) != hasRef(result.PodBackends, pod) {
			e.stale[pod] = true
		}
	}
	for service := range e.edited {
		e.stale[service] = true
	}
	e.result, e.edited, e.problems.changed = result, map[finding.Ref]bool{}, true
	e.updatePools()
	e.forgetUnusedNames()
	e.names.set(result.External)
}

func (e *Engine) applyToDoors() {
	var findings []finding.Finding
	next := e.result.Snapshot
	e.beside(func() {
		defer panics.Apply.Recover(func() {
			findings = []finding.Finding{panics.Finding(finding.Place{}, "a door may still have its last routes")}
		})
		findings = e.opts.Apply(next)
		e.current.Store(next)
	})
	e.problems.set(&e.problems.doors, findings)
}
