package logqueue

import (
	"bufio"
	"io"
	"log/slog"
	"strings"
	"testing"
)

func TestAStalledReaderCostsLinesAndNoTime(t *testing.T) {
	reader, writer := io.Pipe()
	dropped := 0
	q := &Queue{Out: writer, Dropped: func(lines int, _ error) { dropped += lines }}
	log, filler := slog.New(slog.NewTextHandler(q, nil)), strings.Repeat("x", 32<<10)
	const lines = 3 * MaxBacklog / (32 << 10)
	for range lines {
		log.Info(filler, "whole", true)
	}
	go func() { _ = writer.CloseWithError(q.Flush(t.Context())) }()
	written := 0
	for in := bufio.NewScanner(reader); in.Scan(); written++ {
		if !strings.HasSuffix(in.Text(), " msg="+filler+" whole=true") {
			t.Fatalf("line %d is not whole", written)
		}
	}
	if dropped < lines/3 || written == 0 || written+dropped != lines {
		t.Errorf("of %d lines, %d were written and %d dropped", lines, written, dropped)
	}
}
