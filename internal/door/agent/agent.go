// Package agent is the node agent's door: it keeps one nftables table in step with
// the Services that ask for it, so that the kernel gives a client one pod on all ports.
//
// Packets never wait for it. The kernel places clients, pins them, and moves those
// whose pod cannot serve; this package writes the pods into maps, and tidies up.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	nf "limpet.dev/limpet/internal/door/agent/netfilter"
	"limpet.dev/limpet/internal/model/snapshot"
)

// Options configure a [Door]. All fields are required.
type Options struct {
	Node    Node
	Log     *slog.Logger
	Metrics prometheus.Registerer
}

// A Door owns the table. Stopping it leaves the table, and the pins, in place.
type Door struct {
	node    Node
	log     *slog.Logger
	metrics *metrics
	wake    chan struct{} // the sweeper has tasks

	mu     sync.Mutex
	kernel *nf.Conn
	// wanted is every Service, and served those that the kernel has accepted.
	wanted, served map[string]*plan
	hairpins       map[netip.Addr]int // how many served pods have each address
	tasks          map[string]tasks
	counters       map[string]uint64 // as last read
	// syncErr is why the table may not match served.
	syncErr error
	// generation is what the kernel's would be, had nobody else changed any table.
	generation uint32
}

var errNotStarted = errors.New("the Services have not been read yet")

// New checks that the kernel can do the job. It changes nothing until [Door.Apply].
func New(opts Options) (*Door, error) {
	if err := probe(); err != nil {
		return nil, err
	}
	d := &Door{
		node: opts.Node, log: opts.Log, wake: make(chan struct{}, 1), kernel: nf.NewConn(Table),
		wanted: map[string]*plan{}, tasks: map[string]tasks{}, syncErr: errNotStarted,
	}
	d.metrics = newMetrics(opts.Metrics, d.counter)
	return d, nil
}

// Apply changes the Services with these namespace/names, in one transaction; nil
// removes one. The first call must have them all: it replaces what an earlier agent
// left, but for their pins. Failures are logged, and [Door.Run] tries again.
func (d *Door) Apply(changes map[string]*snapshot.NodeService) {
	start := time.Now()
	d.mu.Lock()
	defer d.mu.Unlock()
	var before, after []*plan
	for name, service := range changes {
		if p := d.served[name]; p != nil {
			before = append(before, p)
		}
		if delete(d.wanted, name); service != nil {
			d.wanted[name] = d.node.plan(service)
			after = append(after, d.wanted[name])
		}
	}
	if d.syncErr == nil && len(before)+len(after) == 0 {
		d.countServices() // one that the kernel had refused may have gone
		return
	}
	if d.syncErr != nil || !d.update(before, after) {
		d.rewrite()
	}
	d.metrics.updates.Observe(time.Since(start).Seconds())
}

// Ready says why the table is not in step with the Services.
func (d *Door) Ready() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.syncErr
}

// Run repairs the table and maintains the pins until ctx ends.
func (d *Door) Run(ctx context.Context) {
	var wg sync.WaitGroup
	wg.Go(func() { d.guard(ctx) })
	wg.Go(func() { d.sweepForever(ctx) })
	wg.Wait()
}

// Close frees the door's socket.
func (d *Door) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.kernel.Close()
}

// update swaps some plans for others, at a cost that no other Service adds to.
func (d *Door) update(before, after []*plan) (ok bool) {
	gone, added := d.countHairpins(before, -1), d.countHairpins(after, +1)
	tx := nf.Diff(part(before, gone), part(after, added))
	if err := d.commit(tx); err != nil {
		d.log.Warn("the kernel refused an update, so the whole table is being written again", "error", err)
		return false
	}
	d.replace(before, after, tx)
	return true
}

// countHairpins returns the addresses whose count reaches or leaves zero.
func (d *Door) countHairpins(plans []*plan, by int) (crossed []netip.Addr) {
	for _, p := range plans {
		for _, addr := range p.hairpins {
			was := d.hairpins[addr]
			if d.hairpins[addr] += by; was+by == 0 {
				delete(d.hairpins, addr)
			}
			if was == 0 || was+by == 0 {
				crossed = append(crossed, addr)
			}
		}
	}
	return crossed
}

// rewrite starts from what the kernel has, whatever that is. It leaves out the
// Services that the kernel refuses, so that they hold up no others.
func (d *Door) rewrite() {
	previous := d.syncErr
	switch d.syncErr = d.tryRewrite(); {
	case d.syncErr == nil && previous != nil:
		d.log.Info("ready", "services", len(d.served))
	case d.syncErr != nil && (previous == nil || previous.Error() != d.syncErr.Error()):
		d.log.Error("the table cannot be written; trying again every second", "error", d.syncErr)
	}
}

func (d *Door) tryRewrite() (err error) {
	if d.generation, err = d.kernel.Generation(); err != nil {
		return explain(err)
	}
	have, err := d.kernel.Read()
	if err != nil {
		return err
	}
	plans := inOrder(d.wanted)
	tx := d.node.transaction(have, plans)
	if d.commit(tx) != nil {
		if err := d.kernel.Check(d.node.transaction(have, nil)); err != nil {
			return fmt.Errorf("the kernel refuses even a table without Services: %w; if table inet %s is not the agent's, remove it with limpet agent --cleanup", err, Table)
		}
		plans = d.accepted(have, plans)
		tx = d.node.transaction(have, plans)
		if err := d.commit(tx); err != nil {
			return fmt.Errorf("write the table: %w", err)
		}
	}
	before := inOrder(d.served)
	d.served, d.hairpins = map[string]*plan{}, map[netip.Addr]int{}
	d.countHairpins(plans, +1)
	d.replace(before, plans, tx)
	return nil
}

// accepted finds, by halving, the plans that the kernel would take.
func (d *Door) accepted(have nf.Table, plans []*plan) []*plan {
	err := d.kernel.Check(d.node.transaction(have, plans))
	switch half := len(plans) / 2; {
	case err == nil:
		return plans
	case half > 0:
		return slices.Concat(d.accepted(have, plans[:half]), d.accepted(have, plans[half:]))
	}
	for _, p := range plans {
		d.log.Error("the kernel refuses a Service, so it is left to kube-proxy", "service", p.name, "error", err)
	}
	return nil
}

func (n Node) transaction(have nf.Table, plans []*plan) nf.Transaction {
	tx := nf.Diff(have, n.whole(plans))
	tx.CreateTable = true
	return tx
}

func (d *Door) commit(tx nf.Transaction) error {
	if tx.Empty() {
		return nil
	}
	if err := d.kernel.Commit(tx); err != nil {
		d.metrics.transactions.WithLabelValues("refused").Inc()
		return err
	}
	d.metrics.transactions.WithLabelValues("committed").Inc()
	d.generation++
	return nil
}

// replace records that tx has swapped the plans, and what that leaves to the sweeper.
func (d *Door) replace(before, after []*plan, tx nf.Transaction) {
	created, old := map[string]bool{}, map[string]*plan{}
	for _, s := range tx.AddSets {
		created[s.Name] = true
	}
	for _, p := range before {
		old[p.name] = p
		delete(d.served, p.name)
	}
	for _, p := range after {
		d.served[p.name] = p
		d.assign(p.name, tasksOf(old[p.name], p, created))
		delete(old, p.name)
	}
	for name, p := range old {
		d.assign(name, tasks{removed: p})
		d.metrics.pins.DeleteLabelValues(name)
	}
	d.countServices()
}

func (d *Door) countServices() {
	d.metrics.services.Set(float64(len(d.served)))
	d.metrics.refused.Set(float64(len(d.wanted) - len(d.served)))
}

func inOrder(plans map[string]*plan) []*plan {
	return slices.SortedFunc(maps.Values(plans), func(a, b *plan) int { return cmp.Compare(a.name, b.name) })
}

// Ruleset returns, as input for nft -f, the table that a door would write for the Services.
func Ruleset(node Node, services []*snapshot.NodeService) string {
	plans := map[string]*plan{}
	for _, s := range services {
		p := node.plan(s)
		plans[p.name] = p
	}
	return node.whole(inOrder(plans)).Script(Table)
}

// Cleanup removes the table, if it is there. Open connections go on.
func Cleanup() error {
	kernel := nf.NewConn(Table)
	defer kernel.Close()
	return explain(kernel.Commit(nf.Transaction{CreateTable: true, DeleteTable: true}))
}
