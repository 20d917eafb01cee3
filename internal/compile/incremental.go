package compile

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/ownership"
)

// An Incremental follows a set of objects, and compiles only what each change touches. Its results
// are those of [Isolated], but with each list in the order of its entries' objects or hosts.
// It is not safe for concurrent use.
//
// A compile notes the links between objects: the hosts and Services that they share. What is [wide],
// and all that is linked to it, is the base. The rest falls into groups, which can affect one another only
// through the base. So as long as no group changes what becomes of the base, a group can be compiled
// with the base alone, and its part of the result be replaced. That is checked each time. A change that
// fails the check, or that is to the base, compiles everything.
type Incremental struct {
	opts   Options
	result *Result
	// groups has the links outside the base. It is nil if the next compile must be of everything.
	groups graph
	base   refSet
	// hostsOfBase are those among it.
	hostsOfBase map[string]bool
}

// An Update is what came of some changes.
type Update struct {
	*Result
	// Touched are the objects and hosts that were compiled again, sorted, and Part has all that Result
	// says about them. If that is everything, Touched is nil and Part is Result.
	Touched []finding.Ref
	Part    *Result
}

// NewIncremental returns one that has compiled nothing yet.
func NewIncremental(opts Options) *Incremental {
	opts.Certificates, opts.KeepPaths = new(ir.CertificateCache), false
	return &Incremental{opts: opts}
}

// Update takes the set, and the objects in it that have changed since the last call in a way that matters.
func (c *Incremental) Update(set *objects.Set, held ownership.Record, changed []finding.Ref) Update {
	var u Update
	// After a panic, a compile of everything finds the object and reports it.
	if c.groups == nil || panics.Raises(func() { u = c.compilePart(set, held, changed) }) || u.Result == nil {
		return c.All(set, held)
	}
	if !same(u.Secrets, c.result.Secrets) {
		c.opts.Certificates.Retain(u.Secrets)
	}
	c.result = u.Result
	return u
}

// All compiles everything, as is needed when held has changed so that a refused claim may stand.
func (c *Incremental) All(set *objects.Set, held ownership.Record) Update {
	opts := c.opts
	opts.Held = held
	c.result, c.groups = nil, nil
	r := Isolated(set, opts)
	if r.Snapshot != nil {
		c.opts.Certificates.Retain(r.Secrets)
		if c.result = sortBySubject(r); !r.isolated && panics.Raises(func() { c.divide(set, held) }) {
			c.groups = nil
		}
	}
	return Update{Result: r, Part: r}
}

// Refresh takes Ingresses whose changes do not matter to a compile, such as those of their status.
// It returns the last result with them as they are now, or nil if it has none of them.
func (c *Incremental) Refresh(set *objects.Set, ingresses []finding.Ref) *Result {
	if c.result == nil {
		return nil
	}
	r := *c.result
	for _, ref := range ingresses {
		now, exists := objects.Ingress.Get(set, ref.Namespace, ref.Name)
		if i, end := ofIngress.find(r.Ingresses, ref); exists && i < end && r.Ingresses[i] != now {
			if same(r.Ingresses, c.result.Ingresses) {
				r.Ingresses = slices.Clone(r.Ingresses)
			}
			r.Ingresses[i] = now
		}
	}
	if same(r.Ingresses, c.result.Ingresses) {
		return nil
	}
	c.result = &r
	return c.result
}

// Serves reports whether the last result has the Ingress.
func (c *Incremental) Serves(ingress finding.Ref) bool {
	if c.result == nil {
		return true // nobody knows
	}
	from, to := ofIngress.find(c.result.Ingresses, ingress)
	return from < to
}

// divide finds the base and the groups of a result that is of everything.
func (c *Incremental) divide(set *objects.Set, held ownership.Record) {
	groups := graphOf(c.result.links)
	c.result.links, c.base, c.hostsOfBase = nil, refSet{}, map[string]bool{}
	for ref := range groups {
		if wide(ref) {
			c.base[ref] = true
		}
	}
	c.base.spread(groups)
	for ref := range c.base {
		if delete(groups, ref); ref.Kind == ir.HostKind {
			c.hostsOfBase[ref.Name] = true
		}
	}
	rest := slices.Collect(maps.Keys(groups))
	for _, kind := range separable {
		for ref := range set.Refs(kind) {
			if groups[ref] == nil && !c.base[ref] {
				rest = append(rest, ref)
			}
		}
	}
	slices.SortFunc(rest, finding.Ref.Compare)
	// Each change compiles the base twice or more, which must cost less than everything does.
	if len(c.base) <= max(len(rest)/2, few) && c.leavesBase(set, held, c.result, rest) {
		c.groups = groups
	}
}

// few objects and hosts take about a millisecond to compile.
const few = 100

// compilePart returns no result if everything must be compiled.
func (c *Incremental) compilePart(set *objects.Set, held ownership.Record, changed []finding.Ref) Update {
	touched := c.seeds(set, changed)
	touched.spread(c.groups)
	var part *Result
	var links graph
	// An object that has changed may now be linked to other groups, which shows only once it is compiled.
	for size := -1; size != len(touched); touched.spread(c.groups, links) {
		for ref := range touched {
			if c.base[ref] || wide(ref) {
				return Update{}
			}
		}
		if len(touched) > max(len(c.groups)/2, few) {
			return Update{}
		}
		size, part = len(touched), c.compileWith(set, held, touched)
		links, part.links = graphOf(part.links), nil
	}
	refs := touched.sorted()
	if !c.leavesBase(set, held, part, refs) {
		return Update{}
	}
	for _, ref := range refs {
		if c.groups[ref] = links[ref]; links[ref] == nil {
			delete(c.groups, ref)
		}
	}
	return Update{Result: splice(c.result, part, refs), Touched: append([]finding.Ref{}, refs...), Part: part}
}

// seeds returns the objects that the changes concern at first hand.
func (c *Incremental) seeds(set *objects.Set, changed []finding.Ref) refSet {
	seeds, secrets := refSet{}, refSet{}
	for _, ref := range changed {
		switch ref.Kind {
		case string(objects.Secret), string(objects.ConfigMap):
			secrets[ref] = true
		case string(objects.Service):
			if from, to := ofService.find(c.result.Snapshot.Services, ref); from < to != (set.Lookup(ref).Object != nil) {
				seeds[ir.HintsRef(ref.Namespace)] = true
			}
			seeds[ref] = true
		default:
			seeds[ref] = true
		}
	}
	for i := 0; len(secrets) > 0 && i < len(c.result.reads); i++ {
		if read := c.result.reads[i]; secrets[read.To] {
			seeds[read.From] = true
		}
	}
	return seeds
}

// compileWith compiles the base and some more, with the claims that are held on their hosts.
func (c *Incremental) compileWith(set *objects.Set, held ownership.Record, more refSet) *Result {
	hosts := maps.Clone(c.hostsOfBase)
	for ref := range more {
		if ref.Kind == ir.HostKind {
			hosts[ref.Name] = true
		}
	}
	opts := c.opts
	opts.Held = filter(held, func(h ownership.Claim) bool {
		return h.Kind != ownership.Host || strings.HasPrefix(h.Name, "*") || hosts[h.Name]
	})
	return sortBySubject(Compile(set.Only(separable, c.base.all(more)), opts))
}

// leavesBase reports whether a result, but for what it says about the refs, is that of the base alone.
func (c *Incremental) leavesBase(set *objects.Set, held ownership.Record, r *Result, refs []finding.Ref) bool {
	alone := c.compileWith(set, held, nil)
	alone.links = nil
	return reflect.DeepEqual(splice(r, alone, refs), alone)
}
