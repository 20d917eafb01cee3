package rules

import (
	"cmp"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/accesslog"
	"limpet.dev/limpet/internal/door/httpgw/observe"
)

// End logs and counts the exchange, and readies it for the next request. status
// is what the client was sent, or zero if it left before that; received and sent
// count bytes; err is what cut the exchange short, if anything did.
func (x *Exchange) End(status int, received, sent int64, err error) {
	x.release()
	uncount(&x.counted)
	x.finish()
	if x.router != nil {
		if status == 0 {
			status = statusClientLeft
		}
		took, rules := time.Since(x.req.Start), x.router.rules
		m := rules.meters.None
		if x.backend != nil {
			m = x.backend.meter
		}
		m.Count(status, x.choice.Reason, x.errorCode(), took, received, sent)
		if x.refused != nil && status != statusClientLeft {
			x.logFault()
		}
		if log := rules.opts.AccessLog; log != nil {
			_, _ = log.Write(x.logLine(status, took, received, sent, err))
		}
		x.endSpan(status)
	}
	x.reset()
}

// finish gives back what the exchange has taken but for its hold, and ends a session that was to end with it.
func (x *Exchange) finish() {
	if len(x.mirrors) > 0 { // the body was cut short, or too large to keep
		x.router.rules.mirrorer.dropped.Add(float64(len(x.mirrors)))
	}
	if x.search != nil {
		x.search.close()
	}
	if x.ending != nil {
		x.backend.pool.EndLater(*x.ending, x.choice.Member)
	}
	if r := &x.retry.Request; r.Mode == affinity.Opening || r.Mode == affinity.Learned {
		x.backend.pool.Finish(*r)
	}
}

func (x *Exchange) errorCode() string {
	if x.refused == nil {
		return ""
	}
	return x.refused.code
}

func (x *Exchange) logLine(status int, took time.Duration, received, sent int64, err error) []byte {
	start := x.logHead(status)
	(*accesslog.Line)(&x.req.Buf).End(cmp.Or(x.detail, textOf(err)), took, received, sent)
	return x.req.Since(start)
}

func (x *Exchange) logHead(status int) (start int) {
	e := x.entry(status)
	return e.AppendHead(&x.req)
}

func (x *Exchange) endSpan(status int) {
	if x.span != nil {
		e := x.entry(status)
		e.EndSpan(&x.req)
	}
}

func (x *Exchange) entry(status int) observe.Entry {
	e := observe.Entry{Status: status, Error: x.errorCode(), Choice: x.choice, Key: x.session.Key, Span: x.span}
	if x.site != nil {
		e.KeyPaths = x.site.keyPaths
	}
	if x.backend != nil {
		e.Pool = x.backend.Pool
	}
	return e
}

func textOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// faultLogEvery is how often one rule's failures are logged. The metrics count them all.
const faultLogEvery = 10 * time.Second

// logFault tells the operator why a pod or an auth service gave no answer, which the
// client is not told and the access log, off by default, alone would hold.
func (x *Exchange) logFault() {
	switch x.refused {
	case podFailed, podTLS, authFailed, badAppHeader, replayFailed:
		x.warn(x.refused.text, "error", x.refused.code, "detail", x.detail[:min(len(x.detail), accesslog.MaxText)])
	}
}

func (x *Exchange) warn(text string, args ...any) {
	if x.rule == nil {
		return
	}
	now, last := x.req.Start.UnixNano(), x.rule.faultLogged.Load()
	if now-last < int64(faultLogEvery) || !x.rule.faultLogged.CompareAndSwap(last, now) {
		return
	}
	if args = append(args, "route", x.rule.owner); x.choice.Member != nil {
		args = append(args, "pod", x.choice.Member.Name())
	}
	x.router.rules.opts.Log.Warn(text, args...)
}
