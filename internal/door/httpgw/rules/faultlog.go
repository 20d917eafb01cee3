package rules

import "time"

// faultLogEvery is how often one rule's failures are logged. The metrics count them all.
const faultLogEvery = 10 * time.Second

// logFault tells the operator why a pod or an auth service gave no answer, which the
// client is not told and the access log, off by default, alone would hold.
func (x *Exchange) logFault() {
	if x.rule == nil || x.refused != podFailed && x.refused != podTLS && x.refused != authFailed {
		return
	}
	now, last := x.start.UnixNano(), x.rule.faultLogged.Load()
	if now-last < int64(faultLogEvery) || !x.rule.faultLogged.CompareAndSwap(last, now) {
		return
	}
	args := []any{"error", x.refused.code, "route", x.rule.owner, "detail", x.detail[:min(len(x.detail), maxLogged)]}
	if m := x.choice.Member; m != nil {
		args = append(args, "pod", m.Name())
	}
	go x.router.rules.opts.Log.Warn(x.refused.text, args...) // an event loop must not wait for the log's reader
}
