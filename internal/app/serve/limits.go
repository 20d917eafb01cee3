package serve

import (
	"cmp"
	"fmt"

	"limpet.dev/limpet/internal/limits/budget"
)

// logLimits tells the operator what the process has, and what the doors make of it.
func (s *Server) logLimits() {
	b, flags := s.budget, s.config.Limits
	memory := "unlimited"
	if b.Memory != budget.Unlimited {
		memory = fmt.Sprint(b.Memory>>20, "MiB")
	}
	s.config.Log.Info("limits", "memory", memory, "descriptors", b.Descriptors,
		"max-connections", cmp.Or(flags.Connections, b.HTTPConnections),
		"stream-max-connections", cmp.Or(flags.StreamConnections, b.StreamConnections),
		"stream-max-flows", cmp.Or(flags.Flows, b.Flows))
}
