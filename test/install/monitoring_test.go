//go:build lab

package install

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"sigs.k8s.io/yaml"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

// A prometheus is a real one, with the rules that the chart installs. It would not have started with a malformed one.
type prometheus struct {
	addr    string
	targets []string
}

func startPrometheus(t *testing.T, targets ...string) prometheus {
	t.Helper()
	p, dir := prometheus{fmt.Sprint("127.0.0.1:", cluster.FreePort()), targets}, t.TempDir()
	config := filepath.Join(dir, "prometheus.yml")
	var installed struct{ Spec json.RawMessage }
	process.Check(t, yaml.Unmarshal([]byte(render(t, "--set=alerts.enabled=true", "--show-only=templates/alerts.yaml")), &installed))
	rules := filepath.Join(dir, "rules.json")
	process.Check(t, os.WriteFile(rules, installed.Spec, 0o600))
	process.Check(t, os.WriteFile(config, fmt.Appendf(nil, `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs: [{job_name: limpet, static_configs: [{targets: ["%s"]}]}]
`, rules, strings.Join(targets, `", "`)), 0o600))
	process.Start(t, "prometheus", "--config.file="+config, "--storage.tsdb.path="+dir, "--web.listen-address="+p.addr).WaitFor("ready to receive")
	return p
}

func (p prometheus) waitForSeries(t *testing.T, query string) {
	t.Helper()
	process.Eventually(t, "a result from "+query, func() bool {
		a := get("http://"+p.addr+"/api/v1/query?query="+url.QueryEscape(query), "", nil)
		if a.status != http.StatusOK {
			t.Fatalf("%s: %s", query, a.body)
		}
		return strings.Contains(a.body, `"metric"`)
	})
}

func testMonitoring(t *testing.T, p prometheus, loseStore func()) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	text, err := os.ReadFile(deployPath(t, "monitoring/dashboard.json"))
	process.Check(t, err)
	process.Check(t, json.Unmarshal(text, &dashboard))
	variables := strings.NewReplacer("$job", "limpet", "$pool", ".*", "$__rate_interval", "5m")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			p.waitForSeries(t, variables.Replace(target.Expr))
		}
	}
	for _, name := range matches(t, deployPath(t, "monitoring/alerts.yaml"), `limpet_\w+`) {
		p.waitForSeries(t, name[0])
	}

	docs := documentedMetrics(t)
	for _, target := range p.targets {
		parser := expfmt.NewTextParser(model.UTF8Validation)
		families, err := parser.TextToMetricFamilies(strings.NewReader(get("http://"+target+"/metrics", "", nil).body))
		process.Check(t, err)
		for name, family := range families {
			var labels []string
			for _, label := range family.GetMetric()[0].GetLabel() {
				labels = append(labels, label.GetName())
			}
			documented := strings.FieldsFunc(docs[name].labels, func(r rune) bool { return strings.ContainsRune("`, ", r) })
			slices.Sort(documented)
			slices.Sort(labels)
			if kind := strings.ToLower(family.GetType().String()); strings.HasPrefix(name, "limpet_") && (kind != docs[name].kind || !slices.Equal(labels, documented)) {
				t.Errorf("%s is a %s with labels %v, but docs/metrics.md has %v", name, kind, labels, docs[name])
			}
		}
	}

	p.waitForSeries(t, `ALERTS{alertname="LimpetConfigurationErrors"}`)
	loseStore()
	p.waitForSeries(t, `ALERTS{alertname="LimpetPinStoreDown"}`)
}
