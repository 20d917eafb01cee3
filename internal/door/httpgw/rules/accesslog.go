package rules

import (
	"bytes"
	"context"
	"encoding/hex"
	"io"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/affinity"
)

const (
	// maxBacklog is how much may wait for a slow reader before lines are dropped.
	maxBacklog = 4 << 20
	// gather is how long lines are collected for one write.
	gather = 20 * time.Millisecond
	// maxLogged cuts each text that a client chose.
	maxLogged = 1024
)

// An accessLog writes in the background, from a goroutine that lives only while
// there is something to write. It holds at most twice maxBacklog.
type accessLog struct {
	out     io.Writer
	log     *slog.Logger
	dropped prometheus.Counter
	failed  sync.Once

	mu      sync.Mutex
	backlog []byte
	idle    chan struct{} // closed when the writer ends; nil while there is none
}

func (l *accessLog) write(line []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.backlog)+len(line) > maxBacklog {
		l.dropped.Inc()
		return
	}
	l.backlog = append(l.backlog, line...)
	if l.idle == nil {
		l.idle = make(chan struct{})
		go l.drain()
	}
}

func (l *accessLog) drain() {
	var batch []byte
	for {
		time.Sleep(gather)
		l.mu.Lock()
		if batch, l.backlog = l.backlog, batch[:0]; len(batch) == 0 {
			close(l.idle)
			l.idle, l.backlog = nil, nil
			l.mu.Unlock()
			return
		}
		l.mu.Unlock()
		if n, err := l.out.Write(batch); err != nil {
			l.dropped.Add(float64(bytes.Count(batch[n:], []byte{'\n'})))
			l.failed.Do(func() { l.log.Error("cannot write the access log", "err", err) })
		}
	}
}

func (l *accessLog) flush(ctx context.Context) error {
	l.mu.Lock()
	idle := l.idle
	l.mu.Unlock()
	if idle == nil {
		return nil
	}
	select {
	case <-idle:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (x *Exchange) logLine(status int, took time.Duration, received, sent int64, err error) []byte {
	start := x.logHead(status)
	x.logTail(took, received, sent, err)
	return x.since(start)
}

// logHead appends what is known once there is a status, and returns where it starts.
// It leaves the query out, and keys in the path give way to their digests: both
// are often secrets.
func (x *Exchange) logHead(status int) int {
	path := x.redactedPath()
	agent, _ := x.req.Header.Get("User-Agent")
	id, _ := x.req.Header.Get("X-Request-ID")
	start := len(x.buf)
	x.buf = x.start.UTC().AppendFormat(append(x.buf, `{"time":"`...), "2006-01-02T15:04:05.000Z")
	x.join(`","client":"`, view(x.clientText()), `"`)
	x.logText("method", view(x.req.Method))
	x.logText("scheme", x.scheme())
	x.logText("host", x.host)
	x.logText("path", path)
	x.logText("proto", x.req.Proto)
	x.logNumber("status", int64(status))
	if x.rule != nil {
		x.logText("route", x.rule.owner)
	}
	if x.backend != nil {
		x.logText("pool", x.backend.Pool)
	}
	if m := x.choice.Member; m != nil {
		x.logText("pod", m.Name())
		x.logText("reason", string(x.choice.Reason))
	}
	if key := x.session.key; key != (affinity.Key{}) {
		x.buf = append(hex.AppendEncode(append(x.buf, `,"key":"`...), key[:]), '"')
	}
	if x.refused != nil {
		x.logText("error", x.refused.code)
	}
	x.logText("request_id", view(id))
	x.logText("user_agent", view(agent))
	return start
}

func (x *Exchange) logTail(took time.Duration, received, sent int64, err error) {
	if x.detail == "" && err != nil {
		x.detail = err.Error()
	}
	x.logText("detail", x.detail)
	x.buf = strconv.AppendFloat(append(x.buf, `,"seconds":`...), took.Seconds(), 'f', 6, 64)
	x.logNumber("received", received)
	x.logNumber("sent", sent)
	x.buf = append(x.buf, "}\n"...)
}

func (x *Exchange) redactedPath() string {
	if x.site == nil || len(x.site.keyPaths) == 0 {
		return x.raw
	}
	type secret struct {
		start, end int
		key        affinity.Key
	}
	secrets := make([]secret, 0, 4)
	for _, pattern := range x.site.keyPaths {
		if start, end := x.pathKey(pattern); end > start {
			secrets = append(secrets, secret{start, end, affinity.ValueKey(bytesOf(x.decode(x.raw[start:end], everything)))})
		}
	}
	slices.SortFunc(secrets, func(a, b secret) int { return a.start - b.start })
	start, done := len(x.buf), 0
	for _, s := range slices.Compact(secrets) {
		x.join(x.raw[done:s.start], "{")
		x.buf, done = append(hex.AppendEncode(x.buf, s.key[:]), '}'), s.end
	}
	x.join(x.raw[done:])
	return view(x.since(start))
}

func (x *Exchange) logNumber(name string, n int64) {
	x.join(`,"`, name, `":`)
	x.number(n)
}

var jsonBytes = byteSet(lowerCase + upperCase + digits + " !#$%&'()*+,-./:;<=>?@[]^_{|}~")

// logText appends a JSON member, unless the text is empty.
func (x *Exchange) logText(name, text string) {
	if text == "" {
		return
	}
	x.join(`,"`, name, `":"`)
	if text = text[:min(len(text), maxLogged)]; jsonBytes.all(text) {
		x.join(text, `"`)
		return
	}
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			x.buf = append(x.buf, '\\', byte(r))
		case r < ' ' || 0x7f <= r && r < 0xa0:
			x.buf = append(x.buf, '\\', 'u', '0', '0', hexDigits[r>>4], hexDigits[r&15])
		default:
			x.buf = utf8.AppendRune(x.buf, r)
		}
	}
	x.buf = append(x.buf, '"')
}
