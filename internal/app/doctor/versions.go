package doctor

import (
	"fmt"

	"limpet.dev/limpet/internal/model/finding"
)

type versionedKind struct{ apiVersion, kind string }

type removal struct{ release, fix string }

var (
	oldIngress = removal{"1.22", "write apiVersion: networking.k8s.io/v1, give each path pathType: Prefix, rename spec.backend to defaultBackend, " +
		"and write each backend as service: {name: NAME, port: {number: PORT}}"}
	oldWorkload = removal{"1.16", "write apiVersion: apps/v1, and set spec.selector.matchLabels to the template's labels"}

	removed = map[versionedKind]removal{
		{"extensions/v1beta1", "Ingress"}:             oldIngress,
		{"networking.k8s.io/v1beta1", "Ingress"}:      oldIngress,
		{"networking.k8s.io/v1beta1", "IngressClass"}: {"1.22", "write apiVersion: networking.k8s.io/v1"},
		{"discovery.k8s.io/v1beta1", "EndpointSlice"}: {"1.25", "write apiVersion: discovery.k8s.io/v1"},
		{"extensions/v1beta1", "Deployment"}:          oldWorkload,
		{"apps/v1beta1", "Deployment"}:                oldWorkload,
		{"apps/v1beta2", "Deployment"}:                oldWorkload,
		{"apps/v1beta1", "StatefulSet"}:               oldWorkload,
		{"apps/v1beta2", "StatefulSet"}:               oldWorkload,
	}
)

func (e *exam) checkVersions() {
	severity := finding.Error
	if e.AsLimpet {
		severity = finding.Warning
	}
	for _, c := range e.changes {
		if r, ok := removed[versionedKind{c.Origin.APIVersion, c.Ref.Kind}]; ok {
			e.add(severity, CodeRemovedAPI, c.Ref, "apiVersion", fmt.Sprintf("since %s, Kubernetes refuses this kind in %s", r.release, c.Origin.APIVersion),
				either(r.fix, "limpet serve -f reads it as it is"))
		}
	}
}
