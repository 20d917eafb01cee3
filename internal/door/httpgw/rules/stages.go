package rules

import "limpet.dev/limpet/internal/door/httpgw/message"

// A stage is one step of a request's way to its pod. It is made once for a rule or a
// backend and never changes. It runs at most once for a request, and never blocks: it
// returns next, a reply, [Exchange.wait], Buffer or Accept.
type stage interface{ run(x *Exchange) Step }

// A responseStage edits the head of a response. It never blocks, but may leave work to
// [Exchange.beforeSending], or refuse the response.
type responseStage interface {
	respond(x *Exchange, status int, h *message.Header)
}

// These lists are the order of the stages. Each entry returns nil for a rule or a backend
// that has no need of it, so a request pays only for what its route uses.
var (
	// ruleStages follow routing. The last of them goes on to its backend's.
	ruleStages = []func(*rule) stage{
		newHeaderFilter,
		newDefaultHeaders,
		newClosedRule,
		newLeaveLoop,
		newHostScript,
		newTLSRedirect,
		newCertificateCheck,
		newVerifiedHostScript,
		newAppRoot,
		newPreflight,
		newScript,
		newRedirect,
		newBodyLimit,
		newClientLimit,
		newAddressCheck,
		newPasswordCheck,
		newExternalCheck,
		newGuardPassed,
		newNotFound,
		newFirstMessage,
		newBuffer,
		newBackendChoice,
	}
	backendStages = []func(*backend) stage{
		newKey,
		newSubset,
		newClosedBackend,
		newNamedPod,
		newPick,
		newRewrite,
		newSearchable,
		newForward,
	}
	responseStages = []func(*backend) responseStage{
		newLearner,
		newSearch,
		newSessionEnd,
		newHiddenHeaders,
		newReplacements,
		newMarks,
		newResponseEdits,
		newIssue,
	}
	// markStages edit Limpet's own answers, as well as the pod's.
	markStages = []func(*rule) responseStage{
		newHSTS,
		newCORSMarks,
		newScriptMarks,
		newAuthCookies,
	}
)

// needed returns the stages of a list that a rule or a backend needs.
func needed[Of any, Stage comparable](list []func(Of) Stage, of Of) (stages []Stage) {
	var none Stage
	for _, build := range list {
		if s := build(of); s != none {
			stages = append(stages, s)
		}
	}
	return stages
}

// when returns s if it is needed.
func when(isNeeded bool, s stage) stage {
	if !isNeeded {
		return nil
	}
	return s
}

// whenResponding is [when] for a response's stage.
func whenResponding(isNeeded bool, s responseStage) responseStage {
	if !isNeeded {
		return nil
	}
	return s
}
