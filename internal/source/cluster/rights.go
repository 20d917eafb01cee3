package cluster

import (
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"limpet.dev/limpet/internal/model/finding"
)

// CodeMissingRight is the code of a finding that RBAC keeps Limpet from reading something.
const CodeMissingRight finding.Code = "missing-right"

// A rightError is a request that RBAC refused.
type rightError struct {
	verb      string
	resource  schema.GroupResource
	namespace string
	err       error
}

// explain returns a [rightError] for an error that says Forbidden, and any other as it is.
func explain(err error, verb string, resource schema.GroupResource, namespace string) error {
	if apierrors.IsForbidden(err) {
		return &rightError{verb, resource, namespace, err}
	}
	return err
}

func (e *rightError) Error() string { return e.cause() + "; " + e.fix() + " (" + e.err.Error() + ")" }
func (e *rightError) Unwrap() error { return e.err }

func (e *rightError) cause() string {
	if e.namespace == "" {
		return fmt.Sprintf("no right to %s %s across the cluster", e.verb, e.resource)
	}
	return fmt.Sprintf("no right to %s %s in namespace %s", e.verb, e.resource, e.namespace)
}

func (e *rightError) fix() string {
	role, verbs := "Role", e.verb
	if e.namespace == "" {
		role = "ClusterRole"
	}
	if verbs == "get" || verbs == "list" || verbs == "watch" {
		verbs = "get, list, watch"
	}
	return fmt.Sprintf("add {apiGroups: [%q], resources: [%s], verbs: [%s]} to the account's %s", e.resource.Group, e.resource.Resource, verbs, role)
}

func (e *rightError) finding(severity finding.Severity) finding.Finding {
	return finding.Finding{
		Code: CodeMissingRight, Severity: severity, Place: finding.Place{Field: e.resource.String()},
		Cause: e.cause(), Fix: e.fix(),
	}
}
