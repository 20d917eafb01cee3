package nginx

import (
	"testing"

	"limpet.dev/limpet/internal/compile/dialect"
)

// The rows are spread over the files, and a second one for a name would hide the first.
func TestEachAnnotationHasOneRow(t *testing.T) {
	checkRows(t, Table)
	checkRows(t, ConfigTable)
}

func checkRows(t *testing.T, table dialect.Table) {
	seen := map[string]bool{}
	for _, row := range table {
		for _, name := range row.Names {
			if seen[name] {
				t.Errorf("%s has two rows", name)
			}
			seen[name] = true
		}
		if row.ClosesHost && row.Level != dialect.Closes {
			t.Errorf("%v closes its hosts, but has the level %q", row.Names, row.Level)
		}
	}
}
