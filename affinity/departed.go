package affinity

// A Departed pod has left its pool, but sessions still name it. Each stays until its
// next request, or its timeout.
type Departed struct {
	Name     string
	Sessions int
}

// Departed returns those pods, in no order. It omits one whose name this process never knew.
func (p *Pool) Departed() (pods []Departed) {
	p.identities.mu.Lock()
	defer p.identities.mu.Unlock()
	for _, who := range p.identities.byID {
		if who.members > 0 || who.name == "" {
			continue
		}
		if n := who.total(); n > 0 {
			pods = append(pods, Departed{who.name, n})
		}
	}
	return pods
}
