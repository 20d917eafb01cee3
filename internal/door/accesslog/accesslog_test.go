package accesslog

import (
	"bytes"
	"encoding/json"
	"io"
	"log/slog"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/internal/limits/logqueue"
	"limpet.dev/limpet/test/process"
)

func TestStalledReaderStallsNothing(t *testing.T) {
	reader, writer := io.Pipe()
	registry := prometheus.NewRegistry()
	q := NewQueue(writer, slog.New(slog.DiscardHandler), registry)
	for range 3 * logqueue.MaxBacklog / MaxText {
		_, _ = q.Write(make([]byte, MaxText))
	}
	families, err := registry.Gather()
	process.Check(t, err)
	if families[0].GetMetric()[0].GetCounter().GetValue() == 0 {
		t.Error("no dropped line is counted")
	}
	_ = reader.Close()
	process.Check(t, q.Flush(t.Context()))
}

func FuzzText(f *testing.F) {
	f.Add("plain")
	f.Add("a\"\\\n\x1b\xff\u0085é")
	f.Fuzz(func(t *testing.T, text string) {
		var line Line
		line.Begin(time.Now())
		line.End(text, 0, 0, 0)
		var got struct{ Detail string }
		if err := json.Unmarshal(line, &got); err != nil || bytes.Count(line, []byte("\n")) != 1 || got.Detail != string([]rune(text[:min(len(text), MaxText)])) {
			t.Errorf("%q is logged as %q: %v", text, line, err)
		}
	})
}
