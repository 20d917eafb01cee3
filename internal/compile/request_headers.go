package compile

// AnnotationKeepHeaders exempts an Ingress from what [builder.requestHeaders] does.
const AnnotationKeepHeaders = AnnotationPrefix + "keep-headers"

// requestHeaders gives every Ingress ingress-nginx's care with request headers. One
// without annotations may have come from there too, and its application may rely on it.
func (b *builder) requestHeaders(all []*route) {
	for _, routes := range byIngress(all) {
		keep, _ := annotation(&b.reporter, routes[0].ingress.notes, AnnotationKeepHeaders, parseKeptHeaders)
		for _, r := range routes {
			r.rule.Filters.PlainHeaderNames, r.rule.Filters.OneForwardedFor = !keep.underscores, !keep.forwardedFor
		}
	}
}

type keptHeaders struct{ underscores, forwardedFor bool }

func parseKeptHeaders(text string) (keep keptHeaders, p *problem) {
	for _, item := range splitList(text) {
		kept, p := oneOf(map[string]*bool{"underscores": &keep.underscores, "forwarded-for": &keep.forwardedFor})(item)
		if p != nil {
			return keptHeaders{}, p
		}
		*kept = true
	}
	return keep, nil
}
