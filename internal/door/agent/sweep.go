package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	nf "limpet.dev/limpet/internal/door/agent/netfilter"
	"limpet.dev/limpet/internal/model/snapshot"
)

const (
	// sweepRestFactor makes the sweeper rest that many times as long as it has worked,
	// up to maxRest, however large the conntrack table and short the timeouts.
	sweepRestFactor, maxRest = 4, 5 * time.Second
	// pinsPerCommit bounds the time for which the sweeper holds up an update, and
	// the work that is lost when a packet changes a pin first.
	pinsPerCommit = 512
)

// assign hands tasks to the sweeper. The caller holds the lock.
func (d *Door) assign(name string, c tasks) {
	if c == (tasks{}) {
		return
	}
	d.tasks[name] = d.tasks[name].and(c)
	select {
	case d.wake <- struct{}{}:
	default:
	}
}

// A job is one Service's share of a sweep.
type job struct {
	tasks
	plan  *plan
	calls map[nf.Family][]call
}

// A sweeper reads pins and flows on a socket of its own, so that updates do not wait for it.
type sweeper struct {
	*Door
	reader *nf.Conn
}

func (d *Door) sweepForever(ctx context.Context) {
	s := sweeper{d, nf.NewConn(Table)}
	defer s.reader.Close()
	ticker := time.NewTicker(minRefresh)
	defer ticker.Stop()
	epoch, last, failures := time.Now(), time.Duration(0), 0
	for {
		now := last
		select {
		case <-ctx.Done():
			return
		case <-d.wake:
		case <-ticker.C:
			now = time.Since(epoch)
		}
		start := time.Now()
		jobs := s.due(last, now)
		if last = now; len(jobs) == 0 {
			continue
		}
		err := s.sweep(jobs)
		rest := sweepRestFactor * time.Since(start)
		if err == nil {
			failures = 0
		} else if failures++; failures > 2 { // losing a race with packets now and then is normal
			d.log.Warn("pins and flows cannot be updated; trying again", "error", err)
			rest += time.Duration(failures) * minRefresh
		}
		select {
		case <-ctx.Done():
		case <-time.After(min(rest, maxRest)):
		}
	}
}

// due takes the waiting tasks, and adds the refreshes that fall between two times.
func (s sweeper) due(last, now time.Duration) (jobs []*job) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.syncErr != nil {
		return nil
	}
	if now != last {
		for name, p := range s.served {
			if period := p.refreshPeriod(); now/period != last/period {
				s.tasks[name] = s.tasks[name].and(tasks{refresh: true})
			}
		}
	}
	for name, c := range s.tasks {
		j := &job{tasks: c, plan: s.served[name], calls: map[nf.Family][]call{}}
		if j.plan != nil {
			j.removed = nil
		} else {
			j.plan, j.tasks = c.removed, tasks{removed: c.removed}
		}
		if j.plan != nil {
			jobs = append(jobs, j)
		}
	}
	s.tasks = map[string]tasks{}
	return jobs
}

// sweep puts back the tasks that it could not finish.
func (s sweeper) sweep(jobs []*job) (failed error) {
	// Without flows, pins can still be dropped and given their new timeout.
	noFlows := explain(s.findCalls(jobs))
	for _, j := range jobs {
		err := s.finish(j)
		if j.extend = 0; err != nil || noFlows != nil { // extending twice would be wrong
			s.mu.Lock()
			s.assign(j.plan.name, j.tasks)
			s.mu.Unlock()
			failed = err
		}
	}
	return errors.Join(noFlows, failed)
}

// needsFlows spares most sweeps the reading of the whole conntrack table.
func (s sweeper) needsFlows(j *job) bool {
	if j.adopt || (j.purge || j.removed != nil) && j.plan.hasUDP() {
		return true
	}
	if !j.refresh {
		return false
	}
	for _, stack := range j.plan.stacks {
		if pins, err := s.reader.Elements(stack.pins); err != nil || len(pins) > 0 {
			return true
		}
	}
	return false
}

// findCalls gives each job the open flows to its Service.
func (s sweeper) findCalls(jobs []*job) error {
	type port struct {
		job  *job
		name string
	}
	ports := map[snapshot.Socket]port{}
	for _, j := range jobs {
		if !s.needsFlows(j) {
			continue
		}
		for _, stack := range j.plan.stacks {
			for _, fe := range stack.frontends {
				if _, passedOn := ports[fe.Socket]; !passedOn || j.removed == nil {
					ports[fe.Socket] = port{j, fe.PortName}
				}
			}
		}
	}
	if len(ports) == 0 {
		return nil
	}
	onNode, err := s.node.nodePortAddrs()
	if err != nil {
		return err
	}
	find := func(f nf.Flow) port {
		p, ok := ports[snapshot.Socket{Addr: f.Called, Protocol: f.Protocol}]
		if everywhere, local := onNode[f.Called.Addr()]; !ok && local {
			p = ports[snapshot.Socket{Addr: netip.AddrPortFrom(everywhere, f.Called.Port()), Protocol: f.Protocol}]
		}
		return p
	}
	flows, err := s.reader.Flows(func(f nf.Flow) bool { return f.Open && find(f).job != nil })
	for _, f := range flows {
		p, family := find(f), nf.FamilyOf(f.Called.Addr())
		p.job.calls[family] = append(p.job.calls[family], call{f, p.name})
	}
	return err
}

// nodePortAddrs maps each address with node ports to the one that stands for it in a frontend.
func (n Node) nodePortAddrs() (map[netip.Addr]netip.Addr, error) {
	all, err := net.InterfaceAddrs()
	if err != nil {
		return nil, fmt.Errorf("list the node's addresses: %w", err)
	}
	addrs := map[netip.Addr]netip.Addr{}
	for _, a := range all {
		if p, err := netip.ParsePrefix(a.String()); err == nil && n.hasNodePorts(p.Addr()) {
			addrs[p.Addr()] = netip.PrefixFrom(p.Addr(), 0).Masked().Addr()
		}
	}
	return addrs, nil
}

// finish reads the pins after the flows, and the plan after the pins, so that it
// judges nothing by something older.
func (s sweeper) finish(j *job) error {
	total := 0
	for f, old := range j.plan.stacks {
		elements, err := s.reader.Elements(old.pins)
		if err != nil {
			return err
		}
		pins := make(map[netip.Addr]nf.Element, len(elements))
		for _, e := range elements {
			pins[e.Key.Addr()] = e
		}
		s.mu.Lock()
		p := s.served[j.plan.name]
		s.mu.Unlock()
		var o outcome
		if p != nil && p.stacks[f] != nil {
			o = p.stacks[f].review(p, j.tasks, pins, j.calls[f])
		} else {
			o = new(stack).review(j.plan, tasks{}, nil, j.calls[f]) // no pod is left
		}
		if err := s.apply(old.pins, o); err != nil {
			return fmt.Errorf("%s: %w", j.plan.name, err)
		}
		total += len(pins) - len(o.drop)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.served[j.plan.name] != nil {
		s.metrics.pins.WithLabelValues(j.plan.name).Set(float64(total))
	}
	return nil
}

// apply deletes flows first: it is their pins that show them to be a dead pod's.
func (s sweeper) apply(pins nf.Set, o outcome) (err error) {
	for _, f := range o.stale {
		if err := s.reader.DeleteFlow(f); err != nil {
			return err
		}
		s.metrics.flowsDeleted.Inc()
	}
	inChunks := func(all []nf.Element, change func([]nf.Set) nf.Transaction) (done int) {
		for pins.Elements = range slices.Chunk(all, pinsPerCommit) {
			s.mu.Lock()
			if refused := s.commit(change([]nf.Set{pins})); refused != nil {
				err = fmt.Errorf("change pins: %w", refused)
			} else {
				done += len(pins.Elements)
			}
			s.mu.Unlock()
		}
		return done
	}
	s.metrics.pinsDropped.Add(float64(inChunks(o.drop, func(some []nf.Set) nf.Transaction {
		return nf.Transaction{Expect: some, DeleteElements: some}
	})))
	inChunks(o.renew, func(some []nf.Set) nf.Transaction {
		return nf.Transaction{Expect: some, DeleteElements: some, AddElements: some}
	})
	return err
}
