package status

import (
	"cmp"
	"strings"
)

// An order compares rows by one column, ascending.
type order[T any] func(a, b T) int

// byTrouble is the name of the order that a list has unless it asks for another.
const byTrouble = "trouble"

var serviceOrders = map[string]order[*ServiceRow]{
	byTrouble: func(a, b *ServiceRow) int {
		return cmp.Or(cmp.Compare(b.trouble(), a.trouble()), cmp.Compare(b.Sessions, a.Sessions))
	},
	"name":        func(a, b *ServiceRow) int { return compareNames(a.Name, b.Name) },
	"pods":        func(a, b *ServiceRow) int { return cmp.Compare(a.Pods[Ready], b.Pods[Ready]) },
	"sessions":    func(a, b *ServiceRow) int { return cmp.Compare(a.Sessions, b.Sessions) },
	"connections": func(a, b *ServiceRow) int { return cmp.Compare(a.Connections, b.Connections) },
}

var podOrders = map[string]order[*PodRow]{
	byTrouble: func(a, b *PodRow) int {
		return cmp.Or(cmp.Compare(b.trouble(), a.trouble()), cmp.Compare(b.Sessions, a.Sessions))
	},
	"name": func(a, b *PodRow) int {
		if byName := compareNames(a.Name, b.Name); byName != 0 {
			return byName
		}
		return strings.Compare(a.Service, b.Service)
	},
	"service":     func(a, b *PodRow) int { return compareNames(a.Service, b.Service) },
	"sessions":    func(a, b *PodRow) int { return cmp.Compare(a.Sessions, b.Sessions) },
	"connections": func(a, b *PodRow) int { return cmp.Compare(a.Connections, b.Connections) },
}

// trouble ranks a Service by the worst that is true of it. Zero is nothing to see.
func (c *Counts) trouble() int {
	worstFirst := [...]bool{
		c.Pods[Refusing] > 0,
		c.down() && (c.Sessions > 0 || c.Pods[NotReady] > 0),
		c.Waiting > 0, c.Pods[NotReady] > 0, c.Errors > 0, c.down(),
		c.Pods[Held] > 0, c.Stranded > 0, c.Pods[Draining] > 0, c.Warnings > 0,
	}
	for i, is := range worstFirst {
		if is {
			return len(worstFirst) - i
		}
	}
	return 0
}

func (c *Counts) down() bool { return c.Pods[Ready]+c.Pods[Draining]+c.Pods[Held] == 0 }

// trouble is zero for a ready pod, and less for a removed one that has nothing left.
func (p *Pod) trouble() int {
	if p.Condition == Removed && p.Sessions > 0 {
		return Draining.weight() - Ready.weight()
	}
	return p.Condition.weight() - Ready.weight()
}

// compareNames puts web-2 before web-10.
func compareNames(a, b string) int {
	const digits = "0123456789"
	return cmp.Or(strings.Compare(strings.TrimRight(a, digits), strings.TrimRight(b, digits)), cmp.Compare(len(a), len(b)), strings.Compare(a, b))
}
