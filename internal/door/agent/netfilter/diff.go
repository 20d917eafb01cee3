package netfilter

import (
	"reflect"
	"slices"
)

// A Transaction is a change that the kernel makes at once or not at all, in the
// order of the fields. In the Sets of a transaction, Elements are those concerned.
type Transaction struct {
	// CreateTable makes the table if it is not there, and wakes it if it is dormant.
	CreateTable bool
	// Expect adds elements unless they are there, and fails if one has another value.
	// That makes it safe to delete what packets change and time removes.
	Expect         []Set
	FlushChains    []Chain
	FlushSets      []Set
	DeleteElements []Set
	DeleteSets     []Set
	DeleteChains   []Chain
	AddCounters    []string
	AddChains      []Chain
	AddSets        []Set
	AddRules       []Chain
	AddElements    []Set
	DeleteTable    bool
}

// Empty reports whether the transaction does nothing.
func (tx Transaction) Empty() bool { return reflect.ValueOf(tx).IsZero() }

// Diff returns the least that turns one table, or part of one, into another.
func Diff(have, want Table) Transaction {
	var tx Transaction
	for _, c := range want.Counters {
		if !slices.Contains(have.Counters, c) {
			tx.AddCounters = append(tx.AddCounters, c)
		}
	}
	tx.diffChains(have.Chains, want.Chains)
	tx.diffSets(have.Sets, want.Sets)
	return tx
}

// Matches reports whether a table that was read from the kernel is as wanted.
// Rules are not read back, only counted.
func (t Table) Matches(want Table) bool {
	rules := make(map[string][]Rule, len(want.Chains))
	for _, c := range want.Chains {
		rules[c.Name] = c.Rules
	}
	t.Chains = slices.Clone(t.Chains)
	for i, c := range t.Chains {
		if len(c.Rules) == len(rules[c.Name]) {
			t.Chains[i].Rules = rules[c.Name]
		}
	}
	return Diff(t, want).Empty()
}

func (tx *Transaction) diffChains(have, want []Chain) {
	old := make(map[string]Chain, len(have))
	for _, c := range have {
		old[c.Name] = c
	}
	for _, c := range want {
		o, ok := old[c.Name]
		if !ok || o.Hook != c.Hook || o.Priority != c.Priority {
			tx.AddChains = append(tx.AddChains, c)
			tx.AddRules = append(tx.AddRules, c)
			continue
		}
		delete(old, c.Name)
		if !reflect.DeepEqual(o.Rules, c.Rules) {
			tx.FlushChains = append(tx.FlushChains, c)
			tx.AddRules = append(tx.AddRules, c)
		}
	}
	for _, c := range have {
		if _, gone := old[c.Name]; gone {
			tx.FlushChains = append(tx.FlushChains, c)
			tx.DeleteChains = append(tx.DeleteChains, c)
		}
	}
}

func (tx *Transaction) diffSets(have, want []Set) {
	old := make(map[string]Set, len(have))
	for _, s := range have {
		old[s.Name] = s
	}
	for _, s := range want {
		o, ok := old[s.Name]
		if ok && o.Kind == s.Kind && slices.Equal(o.Key, s.Key) && slices.Equal(o.Value, s.Value) {
			delete(old, s.Name)
			tx.diffElements(o, s)
		} else {
			tx.AddSets = append(tx.AddSets, s)
			tx.AddElements = appendFilled(tx.AddElements, s)
		}
	}
	for _, s := range have {
		if _, gone := old[s.Name]; gone {
			if s.holdsVerdicts() {
				// Before Linux 6.4 a deleted map holds on to its chains until the commit.
				tx.FlushSets = append(tx.FlushSets, s)
			}
			tx.DeleteSets = append(tx.DeleteSets, s)
		}
	}
}

func (tx *Transaction) diffElements(have, want Set) {
	gone, added := have.without(want), want.without(have)
	if want.Kind == Interval && len(gone.Elements)+len(added.Elements) > 0 {
		// Neighbouring intervals share their bounds, so they are replaced together.
		tx.FlushSets = append(tx.FlushSets, want)
		gone, added = Set{}, want
	}
	tx.DeleteElements = appendFilled(tx.DeleteElements, gone)
	tx.AddElements = appendFilled(tx.AddElements, added)
}

// without returns s less the elements that other has too, whatever their comments.
func (s Set) without(other Set) Set {
	skip := make(map[[3]Data]bool, len(other.Elements))
	for _, e := range other.Elements {
		skip[[3]Data{e.Key, e.Last, e.Value}] = true
	}
	s.Elements = slices.DeleteFunc(slices.Clone(s.Elements), func(e Element) bool { return skip[[3]Data{e.Key, e.Last, e.Value}] })
	return s
}

func appendFilled(sets []Set, s Set) []Set {
	if len(s.Elements) == 0 {
		return sets
	}
	return append(sets, s)
}
