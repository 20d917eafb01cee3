package compile

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/gatewayapi"
	"limpet.dev/limpet/internal/compile/gke"
	"limpet.dev/limpet/internal/compile/nginx"
	"limpet.dev/limpet/internal/compile/others"
)

var updateTable = flag.Bool("update-compatibility", false, "rewrite the table in docs/compatibility.md")

// byLevel puts first what works, then what has no effect, then the rest.
func byLevel(rows dialect.Table) dialect.Table {
	rank := map[dialect.Level]int{dialect.Unneeded: 1, dialect.Unsupported: 2, dialect.Closes: 3}
	return slices.SortedStableFunc(slices.Values(rows), func(a, b dialect.Support) int { return rank[a.Level] - rank[b.Level] })
}

func TestCompatibility(t *testing.T) {
	const page, head = "../../docs/compatibility.md", "| dialect | annotation or field | support | note |\n|---|---|---|---|\n"
	var table strings.Builder
	type named struct {
		name string
		rows []dialect.Support
	}
	dialects := []named{{"ingress-nginx", byLevel(nginx.Table)}, {"ingress-nginx ConfigMap", byLevel(nginx.ConfigTable)}, {"GKE", gke.Annotations}, {"BackendConfig", gke.Fields}, {"Gateway API", gatewayapi.Table()}}
	for _, c := range others.Controllers {
		dialects = append(dialects, named{c.Name, c.Table()})
	}
	for _, d := range dialects {
		for _, s := range d.rows {
			name := s.Names[0]
			if d.name != "Gateway API" {
				name = "`" + strings.Join(s.Names, "`, `") + "`"
			}
			fmt.Fprintf(&table, "| %s | %s | %s | %s |\n", d.name, name, s.Level, s.Explanation())
		}
	}
	text, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	intro, got, _ := strings.Cut(strings.ReplaceAll(string(text), "\r\n", "\n"), head)
	if *updateTable {
		if err := os.WriteFile(page, []byte(intro+head+table.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if diff := cmp.Diff(table.String(), got); diff != "" {
		t.Errorf("run go test ./internal/compile -run TestCompatibility -update-compatibility\n%s", diff)
	}
}
