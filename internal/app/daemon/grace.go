package daemon

import (
	"context"
	"slices"
	"sync"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/snapshot"
)

const probeEvery = time.Second

// A grace keeps a pod's clients on it for a while after it stops being ready, if it
// still accepts connections. The kernel cannot make them wait, as the other doors
// do, so the pod counts as draining meanwhile.
type grace struct {
	apply   func(map[string]*snapshot.NodeService)
	accepts func(context.Context, *affinity.Pod) bool

	mu       sync.Mutex
	services map[string]*gracedService
	probes   sync.WaitGroup
}

type gracedService struct {
	*snapshot.NodeService
	// until has each pod that served and is now not ready, with the end of its grace.
	until map[string]time.Time
}

func serves(pod affinity.Pod) bool { return pod.State != affinity.NotReady }

// update passes changes on to the door. The probes that it starts end with ctx.
func (g *grace) update(ctx context.Context, changes map[string]*snapshot.NodeService) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	for name, service := range changes {
		old := g.services[name]
		if delete(g.services, name); service == nil {
			continue
		}
		s := &gracedService{NodeService: service, until: map[string]time.Time{}}
		if g.services[name] = s; old == nil {
			continue
		}
		// Else the first pod to come back would take the clients of all the others.
		recovers := !slices.ContainsFunc(old.Pods, serves) && slices.ContainsFunc(s.Pods, serves)
		for _, pod := range s.Pods {
			if serves(pod) {
				continue
			}
			i := slices.IndexFunc(old.Pods, func(p affinity.Pod) bool { return p.Name == pod.Name && p.UID == pod.UID })
			until, failed := old.until[pod.Name]
			if i < 0 || !failed && !serves(old.Pods[i]) {
				continue
			}
			if s.until[pod.Name] = until; !failed || recovers {
				end := now.Add(affinity.ReadinessGrace)
				s.until[pod.Name] = end
				g.probes.Go(func() { g.watch(ctx, name, &pod, end) })
			}
		}
		changes[name] = s.served(now)
	}
	g.apply(changes)
}

func (s *gracedService) served(now time.Time) *snapshot.NodeService {
	if len(s.until) == 0 {
		return s.NodeService
	}
	service := *s.NodeService
	service.Pods = slices.Clone(service.Pods)
	for i, pod := range service.Pods {
		if now.Before(s.until[pod.Name]) {
			service.Pods[i].State = affinity.Draining
		}
	}
	return &service
}

// watch ends the grace that lasts until end: then, or when the pod refuses a connection.
func (g *grace) watch(ctx context.Context, service string, pod *affinity.Pod, end time.Time) {
	for ctx.Err() == nil {
		over := !time.Now().Before(end) || !g.accepts(ctx, pod)
		g.mu.Lock()
		s := g.services[service]
		current := s != nil && s.until[pod.Name].Equal(end) && ctx.Err() == nil
		if current && over {
			s.until[pod.Name] = time.Time{}
			g.apply(map[string]*snapshot.NodeService{service: s.served(time.Now())})
		}
		if g.mu.Unlock(); over || !current {
			return
		}
		select {
		case <-ctx.Done():
		case <-time.After(min(probeEvery, time.Until(end))):
		}
	}
}
