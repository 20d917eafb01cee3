package compile

// GatewayOptions are the operator's choices for the Gateway API.
type GatewayOptions struct{}

// GatewayStatus is the status that Gateway API objects should have.
type GatewayStatus struct{}

func (b *builder) gatewayClaims() []claim { return nil }

func (b *builder) gateway() {}
