package compile

func (b *builder) gke([]*route) {}
