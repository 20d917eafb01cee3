package rules

import (
	"cmp"
	"time"

	"limpet.dev/limpet/internal/door/httpgw/observe"
)

// End logs and counts the exchange, and readies it for the next request. status
// is what the client was sent, or zero if it left before that; received and sent
// count bytes; err is what cut the exchange short, if anything did.
func (x *Exchange) End(status int, received, sent int64, err error) {
	x.release()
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
		if rules.access != nil {
			_, _ = rules.access.Write(x.logLine(status, took, received, sent, err))
		}
	}
	x.reset()
}

func (x *Exchange) errorCode() string {
	if x.refused == nil {
		return ""
	}
	return x.refused.code
}

func (x *Exchange) logLine(status int, took time.Duration, received, sent int64, err error) []byte {
	start := x.logHead(status)
	observe.AppendTail(&x.req.Buffer, cmp.Or(x.detail, textOf(err)), took, received, sent)
	return x.req.Since(start)
}

func (x *Exchange) logHead(status int) (start int) {
	e := observe.Entry{Status: status, Error: x.errorCode(), Choice: x.choice, Key: x.session.Key}
	if x.site != nil {
		e.KeyPaths = x.site.keyPaths
	}
	if x.backend != nil {
		e.Pool = x.backend.Pool
	}
	return e.AppendHead(&x.req)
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
	if x.rule == nil || x.refused != podFailed && x.refused != podTLS && x.refused != authFailed {
		return
	}
	now, last := x.req.Start.UnixNano(), x.rule.faultLogged.Load()
	if now-last < int64(faultLogEvery) || !x.rule.faultLogged.CompareAndSwap(last, now) {
		return
	}
	args := []any{"error", x.refused.code, "route", x.rule.owner, "detail", x.detail[:min(len(x.detail), observe.MaxLogged)]}
	if m := x.choice.Member; m != nil {
		args = append(args, "pod", m.Name())
	}
	x.router.rules.opts.Log.Warn(x.refused.text, args...)
}
