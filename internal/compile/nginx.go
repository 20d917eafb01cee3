package compile

// NginxOptions are the operator's choices for ingress-nginx annotations.
type NginxOptions struct{}

func (b *builder) nginx(routes []*route) []*route { return routes }
