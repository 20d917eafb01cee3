package netfilter

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// dump returns what parse makes of each of the table's objects of one kind. What
// does not exist has none. A commit to any table interrupts a dump, so it tries again.
func dump[T any](c *Conn, kind uint16, filter attributes, parse func([]T, attributes) []T) (all []T, err error) {
	request := message(unix.NFNL_SUBSYS_NFTABLES, kind, unix.NFPROTO_INET, netlink.Dump, append(none.putText(tableAttribute, c.table), filter...))
	for range 10 {
		all = nil
		err = c.query(request, func(a attributes) {
			if a.get(tableAttribute).text() == c.table {
				all = parse(all, a)
			}
		})
		if !errors.Is(err, errInterrupted) {
			break
		}
	}
	if errors.Is(err, unix.ENOENT) {
		return nil, nil
	}
	return all, err
}

// Generation counts the commits to all tables.
func (c *Conn) Generation() (generation uint32, err error) {
	err = c.query(message(unix.NFNL_SUBSYS_NFTABLES, unix.NFT_MSG_GETGEN, unix.AF_UNSPEC, 0, nil), func(a attributes) {
		generation = uint32(a.get(unix.NFTA_GEN_ID).number())
	})
	return generation, err
}

// Read returns the table as the kernel has it: empty if there is none, with a nil
// [Rule] for each rule, and without the elements of [Dynamic] sets.
func (c *Conn) Read() (Table, error) {
	counters, err := c.Counters()
	if err != nil {
		return Table{}, fmt.Errorf("read counters: %w", err)
	}
	t := Table{Counters: slices.Sorted(maps.Keys(counters))}
	if t.Chains, err = c.chains(); err != nil {
		return Table{}, fmt.Errorf("read chains: %w", err)
	}
	if t.Sets, err = dump(c, unix.NFT_MSG_GETSET, nil, appendSet); err != nil {
		return Table{}, fmt.Errorf("read sets: %w", err)
	}
	for i, s := range t.Sets {
		if s.Kind == Dynamic {
			continue
		}
		if t.Sets[i].Elements, err = c.Elements(s); err != nil {
			return Table{}, err
		}
	}
	return t, nil
}

// Counters returns the packets that each named counter has seen.
func (c *Conn) Counters() (map[string]uint64, error) {
	objects, err := dump(c, unix.NFT_MSG_GETOBJ, none.putUint32(unix.NFTA_OBJ_TYPE, objectCounter),
		func(all []attributes, a attributes) []attributes { return append(all, slices.Clone(a)) })
	counters := map[string]uint64{}
	for _, a := range objects {
		counters[a.get(unix.NFTA_OBJ_NAME).text()] = a.get(unix.NFTA_OBJ_DATA, unix.NFTA_COUNTER_PACKETS).number()
	}
	return counters, err
}

// CountRules returns how many rules a chain has.
func (c *Conn) CountRules(chain string) (int, error) {
	rules, err := dump(c, unix.NFT_MSG_GETRULE, none.putText(unix.NFTA_RULE_CHAIN, chain), appendChainOfRule)
	return len(rules), err
}

func appendChainOfRule(all []string, a attributes) []string {
	return append(all, a.get(unix.NFTA_RULE_CHAIN).text())
}

func (c *Conn) chains() ([]Chain, error) {
	owners, err := dump(c, unix.NFT_MSG_GETRULE, nil, appendChainOfRule)
	if err != nil {
		return nil, err
	}
	rules := map[string]int{}
	for _, chain := range owners {
		rules[chain]++
	}
	return dump(c, unix.NFT_MSG_GETCHAIN, nil, func(all []Chain, a attributes) []Chain {
		chain := Chain{Name: a.get(unix.NFTA_CHAIN_NAME).text()}
		chain.Rules = make([]Rule, rules[chain.Name])
		if hook := a.get(unix.NFTA_CHAIN_HOOK); hook != nil {
			chain.Hook, chain.Priority = "other", int32(hook.get(unix.NFTA_HOOK_PRIORITY).number())
			for name, number := range hookNumbers {
				if hook.get(unix.NFTA_HOOK_HOOKNUM).number() == uint64(number) && a.get(unix.NFTA_CHAIN_TYPE).text() == "nat" {
					chain.Hook = name
				}
			}
		}
		return append(all, chain)
	})
}

func appendSet(all []Set, a attributes) []Set {
	flags := uint32(a.get(unix.NFTA_SET_FLAGS).number())
	if flags&unix.NFT_SET_ANONYMOUS != 0 {
		return all // it goes with its rule
	}
	s := Set{Name: a.get(unix.NFTA_SET_NAME).text(), Key: splitTypes(a.get(unix.NFTA_SET_KEY_TYPE).number())}
	if flags&unix.NFT_SET_MAP != 0 {
		s.Value = splitTypes(a.get(unix.NFTA_SET_DATA_TYPE).number())
	}
	for kind, want := range kindFlags {
		if flags&want == want {
			s.Kind = kind
		}
	}
	return append(all, s)
}

func splitTypes(number uint64) (types []Type) {
	if number == unix.NFT_DATA_VERDICT {
		return []Type{Verdict}
	}
	for ; number != 0; number >>= typeBits {
		types = slices.Insert(types, 0, Type(number&(1<<typeBits-1)))
	}
	return types
}

// Elements returns what is in a set now, without comments. While packets add to a
// [Dynamic] set, the kernel may list an element twice, or pass over one.
func (c *Conn) Elements(s Set) ([]Element, error) {
	elements, err := dump(c, unix.NFT_MSG_GETSETELEM, none.putText(unix.NFTA_SET_ELEM_LIST_SET, s.Name), appendElements)
	if err != nil && (s.Kind != Dynamic || !errors.Is(err, errInterrupted)) {
		return nil, fmt.Errorf("read set %s: %w", s.Name, err)
	}
	if s.Kind == Interval {
		return joinBounds(elements), nil
	}
	return elements, nil
}

// appendElements gives the end of an interval as an element with only Last.
func appendElements(all []Element, a attributes) []Element {
	for _, a := range a.get(unix.NFTA_SET_ELEM_LIST_ELEMENTS).all() {
		e := Element{
			Key:   Data(a.get(unix.NFTA_SET_ELEM_KEY, unix.NFTA_DATA_VALUE)),
			Value: Data(a.get(unix.NFTA_SET_ELEM_DATA, unix.NFTA_DATA_VALUE)),
			Life:  time.Duration(a.get(unix.NFTA_SET_ELEM_EXPIRATION).number()) * time.Millisecond,
		}
		if chain := a.get(unix.NFTA_SET_ELEM_DATA, unix.NFTA_DATA_VERDICT, unix.NFTA_VERDICT_CHAIN); chain != nil {
			e.Value = Data(chain.text())
		}
		if a.get(unix.NFTA_SET_ELEM_FLAGS).number()&unix.NFT_SET_ELEM_INTERVAL_END != 0 {
			e = Element{Last: e.Key}
		}
		all = append(all, e)
	}
	return all
}

// joinBounds makes intervals of their big-endian starts and exclusive ends.
func joinBounds(bounds []Element) (intervals []Element) {
	slices.SortFunc(bounds, func(a, b Element) int {
		return cmp.Or(cmp.Compare(a.Key+a.Last, b.Key+b.Last), cmp.Compare(a.Key, b.Key))
	})
	for _, b := range bounds {
		at := uint32(attributes(b.Key + b.Last).number())
		if b.Last == "" {
			intervals = append(intervals, Element{Key: TokenData(at), Value: b.Value})
		} else if len(intervals) > 0 {
			intervals[len(intervals)-1].Last = TokenData(at - 1)
		}
	}
	return intervals
}
