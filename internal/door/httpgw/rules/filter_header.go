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

func (s responseEdits) respond(x *Exchange, _ int, h *message.Header) {
	x.edit(h, s.rule)
	x.edit(h, s.backend)
}

func isEmpty(e *snapshot.HeaderEdit) bool { return len(e.Remove)+len(e.Set)+len(e.Add) == 0 }

func (x *Exchange) edit(h *message.Header, e *snapshot.HeaderEdit) {
	for _, name := range e.Remove {
		h.Del(name)
	}
	if n := len(e.RemovePrefix); n > 0 {
		h.DelFunc(func(f *message.Field) bool { return len(f.Name) >= n && message.EqualFold(f.Name[:n], e.RemovePrefix) })
	}
	for i := range e.Set {
		x.write(h, &e.Set[i], true)
	}
	for i := range e.Add {
		x.write(h, &e.Add[i], false)
	}
}

func (x *Exchange) write(h *message.Header, f *snapshot.HeaderField, replaces bool) {
	value := f.Value
	if f.Template != nil {
		value = x.req.FieldValue(f.Template)
	}
	if replaces {
		h.Del(f.Name)
	}
	if value != "" || f.Template == nil {
		h.Add(text.Bytes(f.Name), text.Bytes(value))
	}
}
