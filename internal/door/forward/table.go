package forward

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/display"
)

// table returns the live table's lines.
func (d *Door) table() []string {
	var lines []string
	for _, r := range d.routes {
		lines = append(append(lines, ""), r.table()...)
	}
	return lines
}

func (r *route) table() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	title := fmt.Sprintf("%s on %s, %s", r.Name, localAddrs(r.localPorts), r.door.opts.Balance)
	rows := [][]string{{"  POD", "STATUS", "OPEN", "TOTAL", "SENT", "RECEIVED"}}
	if r.aliases != nil {
		title = r.Name + ", each pod"
		rows[0] = append(rows[0], "ADDRESS")
	}
	byName := func(a, b *affinity.Member) int {
		return strings.Compare(a.Name()+" "+a.Pod().UID, b.Name()+" "+b.Pod().UID)
	}
	for _, m := range slices.SortedFunc(maps.Keys(r.records), byName) {
		if departed(m) {
			continue
		}
		rec, mark := r.records[m], "  "
		status := rec.pod.Status
		if m.Context().Err() != nil {
			status = "gone"
		} else if r.sticky() && m.Name() == r.inUse {
			mark = "* "
		}
		row := []string{
			mark + m.Name(), status, strconv.Itoa(m.Connections()), strconv.FormatInt(rec.total.Load(), 10),
			size(rec.sent.Load()), size(rec.received.Load()),
		}
		if r.aliases != nil {
			if i := r.aliases.find(m.Name()); i >= 0 {
				row = append(row, localAddrs(r.aliases.byIndex[i].localPorts))
			}
		}
		rows = append(rows, row)
	}
	return append([]string{title}, align(rows)...)
}

func align(rows [][]string) []string {
	return strings.Split(strings.TrimSuffix(display.Table(rows, 2), "\n"), "\n")
}

func size(bytes int64) string {
	if bytes < 1024 {
		return fmt.Sprintf("%d B", bytes)
	}
	value, unit := float64(bytes)/1024, 0
	for ; value >= 1024; unit++ {
		value /= 1024
	}
	return fmt.Sprintf("%.1f %ciB", value, "KMGTPE"[unit])
}
