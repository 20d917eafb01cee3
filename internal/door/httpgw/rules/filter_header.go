package rules

import (
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/request"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/snapshot"
)

// A headerFilter drops what the rule keeps from its guard and its pods alike.
type headerFilter struct{ rule *rule }

func newHeaderFilter(r *rule) stage {
	return when(r.Filters.PlainHeaderNames || r.Filters.OneForwardedFor, headerFilter{r})
}

func (s headerFilter) run(x *Exchange) Step {
	filters := &s.rule.Filters
	x.req.OneForwardedFor = filters.OneForwardedFor
	x.req.Head.Header.DelFunc(func(f *message.Field) bool {
		return filters.PlainHeaderNames && f.HasOddName() && !s.rule.keysOn(f) ||
			filters.OneForwardedFor && message.SameName(text.View(f.Name), request.OriginalForwardedFor)
	})
	return next
}

// keysOn reports whether the rule's affinity asks for the field by name.
func (r *rule) keysOn(f *message.Field) bool {
	for i := range r.Backends {
		for s := range partsOf(&r.Backends[i].Policy) {
			if (s.Kind == snapshot.Header || s.Kind == snapshot.LearnHeader) && f.Is(s.Name) {
				return true
			}
		}
	}
	return false
}

// PlainHeaderNames reports whether a routed request's trailer must lose its odd names, as its header has.
func (x *Exchange) PlainHeaderNames() bool { return x.rule.Filters.PlainHeaderNames }

// responseEdits are the rule's and then the backend's edits of the pod's response.
type responseEdits struct{ rule, backend *snapshot.HeaderEdit }

func newResponseEdits(b *backend) responseStage {
	if isEmpty(&b.rule.Filters.ResponseHeaders) && isEmpty(&b.ResponseHeaders) {
		return nil
	}
	return responseEdits{&b.rule.Filters.ResponseHeaders, &b.ResponseHeaders}
}

func (s responseEdits) respond(_ *Exchange, _ int, h *message.Header) {
	edit(h, s.rule)
	edit(h, s.backend)
}

func isEmpty(e *snapshot.HeaderEdit) bool { return len(e.Remove)+len(e.Set)+len(e.Add) == 0 }

func edit(h *message.Header, e *snapshot.HeaderEdit) {
	for _, name := range e.Remove {
		h.Del(name)
	}
	for _, f := range e.Set {
		h.Set(f.Name, text.Bytes(f.Value))
	}
	for _, f := range e.Add {
		h.Add(text.Bytes(f.Name), text.Bytes(f.Value))
	}
}
