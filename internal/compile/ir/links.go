package ir

import "limpet.dev/limpet/internal/model/finding"

// The kinds in a [HostRef] and a [HintsRef].
const (
	HostKind  = "host"
	HintsKind = "hints"
)

// HostRef stands for a host in a link.
func HostRef(host string) finding.Ref { return finding.Ref{Kind: HostKind, Name: host} }

// Everything is what an object is linked to if it can have an effect on any other.
var Everything = HostRef("")

// HintsRef stands in a link for the names of a namespace's Services, among which the missing ones are sought.
func HintsRef(namespace string) finding.Ref {
	return finding.Ref{Kind: HintsKind, Namespace: namespace}
}
