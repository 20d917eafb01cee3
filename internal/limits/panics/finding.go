package panics

import "limpet.dev/limpet/internal/model/finding"

// Code is for what a bug in Limpet keeps from being served.
const Code finding.Code = "internal-error"

// Finding returns the finding for a panic, which has had that effect.
func Finding(at finding.Place, effect string) finding.Finding {
	return finding.Finding{
		Code: Code, Severity: finding.Error, Place: at, Cause: "Limpet has met a bug of its own, so " + effect,
		Fix: "undo the last change, and report the bug with the stack that Limpet has logged",
	}
}
