package rules

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/limits/fairshare"
	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/model/snapshot"
)

const (
	// The copies under way may cost mirrorMemory, each its body and mirrorCost. So there are 512 at most.
	mirrorMemory  = 32 << 20
	mirrorCost    = 64 << 10
	mirrorTimeout = 10 * time.Second
	// maxMirrorAnswer is how much of an answer is read to keep its connection.
	maxMirrorAnswer = 1 << 20
)

// A mirrorer sends copies of requests, each from a goroutine that no request waits for.
type mirrorer struct {
	limit                 *fairshare.Limit
	ctx                   context.Context
	cancel                context.CancelFunc
	sending               sync.WaitGroup
	results               *prometheus.CounterVec
	sent, failed, dropped prometheus.Counter
}

func newMirrorer() *mirrorer {
	m := &mirrorer{limit: fairshare.New(mirrorMemory), results: prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "limpet_http_mirrored_total", Help: "Copies of requests for mirrors, by what came of them.",
	}, []string{"result"})}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.sent, m.failed, m.dropped = m.results.WithLabelValues("sent"), m.results.WithLabelValues("failed"), m.results.WithLabelValues("dropped")
	return m
}

func (m *mirrorer) stop() {
	m.cancel()
	m.sending.Wait()
}

type mirror struct {
	*snapshot.Mirror
	pool  *affinity.Pool
	share *fairshare.Share
}

func (c *compiler) mirrorsOf(spec *snapshot.Rule) (all []*mirror) {
	for i := range spec.Filters.Mirrors {
		if m := &spec.Filters.Mirrors[i]; m.Status == 0 {
			if c.mirrorShares[m.Pool] == nil {
				c.mirrorShares[m.Pool] = c.mirrorer.limit.Share()
			}
			all = append(all, &mirror{m, c.opts.Pools.Pool(m.Pool), c.mirrorShares[m.Pool]})
		}
	}
	return all
}

// mirrored is the stage forward on a rule with mirrors, which get the request as it is edited for the pod.
type mirrored struct{ forward stage }

func (s mirrored) run(x *Exchange) Step {
	step, head := s.forward.run(x), x.req.Head
	if step != Forward || len(head.Upgrade) > 0 {
		return step
	}
	for _, m := range x.rule.mirrors {
		if rand.Int32N(m.Denominator) < m.Numerator {
			x.mirrors = append(x.mirrors, m)
		}
	}
	if head.ContentLength == 0 {
		x.Mirror(nil)
	}
	return step
}

// Mirrors reports whether mirrors wait for the body of a forwarded exchange.
func (x *Exchange) Mirrors() bool { return len(x.mirrors) > 0 }

// Mirror is given the whole body, which it does not keep. It never blocks.
func (x *Exchange) Mirror(body []byte) {
	rules, cost := x.router.rules, int64(mirrorCost+len(body))
	all, key := rules.mirrorer, x.session.Key
	if key == (affinity.Key{}) {
		key = affinity.RandomKey()
	}
	var kept []byte
	for _, m := range x.mirrors {
		// Placement keeps a session's copies on one pod, and leaves no pin.
		to := m.pool.Place(key)
		if to == nil || !m.share.TakeN(cost) {
			all.dropped.Inc()
			continue
		}
		if kept == nil {
			kept = bytes.Clone(body)
		}
		r := mirrorRequest(x.req.Head, kept, m.Protocol)
		all.sending.Go(func() {
			defer m.share.Add(-cost)
			panics.HTTP.Catch(func() { all.send(rules.auth, r, m, to) })
		})
	}
	x.mirrors = nil
}

func mirrorRequest(head *message.Request, body []byte, protocol snapshot.BackendProtocol) *http.Request {
	r := standardRequest(context.Background(), head, protocol.HasTLS())
	r.Close = LogsIn(head.Header)
	r.Header.Del(message.LimpetAffinity)
	if strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc") {
		r.Header.Set("Te", "trailers")
	}
	if r.ContentLength = int64(len(body)); len(body) > 0 {
		r.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	}
	return r
}

func (m *mirrorer) send(client *authClient, r *http.Request, via *mirror, to *affinity.Member) {
	ctx, cancel := context.WithTimeout(m.ctx, mirrorTimeout)
	defer cancel()
	client.watch(to)
	answer, err := client.roundTrip(r.WithContext(ctx), authPeer{member: to, port: via.Port, protocol: via.Protocol}, via.TLS)
	if err != nil {
		m.failed.Inc()
		return
	}
	_, _ = io.CopyN(io.Discard, answer.Body, maxMirrorAnswer)
	_ = answer.Body.Close()
	m.sent.Inc()
}
