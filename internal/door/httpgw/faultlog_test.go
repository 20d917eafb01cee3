package httpgw_test

import (
	"context"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/net/http2"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw"
	"limpet.dev/limpet/internal/door/httpgw/rules"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/test/process"
)

type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func TestAResetIsLoggedAndCounted(t *testing.T) {
	const requests = 5
	addr, _ := framePod(t, func(f *http2.Framer, stream uint32, _ int32) { _ = f.WriteRSTStream(stream, http2.ErrCodeProtocol) })
	r := &rig{t: t, rule: ruleFor("web"), pools: pools{"web": affinity.NewPool("web", affinity.Options{})}}
	r.snap.Site.Hosts = []snapshot.Host{{Rules: []*snapshot.Rule{r.rule}}}
	r.pools["web"].Update([]affinity.Pod{podAt("web-0", addr)})
	speaking(snapshot.H2C)(r)
	log, metrics := make(logLines, requests), prometheus.NewRegistry()
	r.door = httpgw.New(httpgw.Options{Rules: rules.New(rules.Options{Pools: r.pools, Log: slog.New(slog.NewTextHandler(log, nil)), Metrics: metrics})})
	r.apply()
	r.http = r.serve(false)
	t.Cleanup(func() { _ = r.door.Shutdown(context.Background()) })

	client := r.route("http1")
	for range requests {
		want(t, client.do(client.request(http.MethodPost, "/", nil)), 502, "*")
	}
	if line := await(t, "a warning", log); !strings.Contains(line, "PROTOCOL_ERROR") || !strings.Contains(line, "pod=default/web-0") {
		t.Errorf("the log has %q", line)
	}
	process.Eventually(t, "each failure to be counted", func() bool {
		families, err := metrics.Gather()
		process.Check(t, err)
		for _, f := range families {
			if f.GetName() == "limpet_http_errors_total" {
				return f.Metric[0].Counter.GetValue() == requests
			}
		}
		return false
	})
	if len(log) == requests-1 {
		t.Error("every failure has its own line")
	}
}
