package native

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

// secureAuths returns the paths' auth services that speak TLS. If there is none, the annotation has no effect.
func secureAuths(r *dialect.Reporter, at dialect.Field, paths []*ir.Path) (auths []*snapshot.ExternalAuth) {
	for _, p := range paths {
		if g := p.Rule.Filters.Guard; g != nil && g.External != nil && g.External.TLS != nil {
			auths = append(auths, g.External)
		}
	}
	if auths == nil && paths[0].Rule.Status == 0 {
		r.Warn(dialect.CodeUnusedAnnotation, at, "this has no effect without an https URL in nginx.ingress.kubernetes.io/auth-url", "add that, or remove this")
	}
	return auths
}

func editAuthTLS(auths []*snapshot.ExternalAuth, edit func(*snapshot.TLSSettings)) {
	for _, auth := range auths {
		old, s := auth.TLS, auth.TLS.Settings()
		edit(&s)
		// An auth service that is another route of the host keeps that route's settings.
		if auth.TLS = snapshot.NewClientTLS(s); auth.Rule != nil && auth.Rule.Backends[0].TLS == old {
			auth.Rule.Backends[0].TLS = auth.TLS
		}
	}
}

func readAuthVerify(r *dialect.Reporter, n dialect.Annotations, name string, paths ...*ir.Path) {
	if verify, ok := dialect.Parse(r, n, name, dialect.ParseSwitch); ok {
		editAuthTLS(secureAuths(r, n.Field(name), paths), func(s *snapshot.TLSSettings) { s.Verify = verify })
	}
}

// readAuthCA closes the paths if the CA cannot be used.
func readAuthCA(m *ir.Model, in *ir.Ingress) {
	at := in.Field(AnnotationAuthCA)
	auths := secureAuths(m.Reporter, at, in.Paths)
	if auths == nil {
		return
	}
	ca, p := findCA(m, in.Object, strings.TrimSpace(in.Values[AnnotationAuthCA]))
	if p == nil && !auths[0].TLS.Settings().Verify {
		p = dialect.Bad(AnnotationAuthVerify+" says not to use it", "remove one of the two")
	}
	if p == nil {
		editAuthTLS(auths, func(s *snapshot.TLSSettings) { s.CAs = []*snapshot.CABundle{ca} })
		return
	}
	m.FailWith(dialect.CodeGuardClosed, at, &dialect.Problem{Cause: "the Ingress's routes answer 503: " + p.Cause, Fix: p.Fix, Facts: p.Facts})
	for _, r := range in.Paths {
		r.Rule.Status, r.Guarded = http.StatusServiceUnavailable, true
		r.Rule.Cause = cmp.Or(r.Rule.Cause, fmt.Sprintf("%s has %s: %s", in.Object, AnnotationAuthCA, p.Cause))
	}
}

func findCA(m *ir.Model, by finding.Ref, text string) (*snapshot.CABundle, *dialect.Problem) {
	word, name, _ := strings.Cut(text, "/")
	kind := map[string]string{"configmap": string(objects.ConfigMap), "secret": string(objects.Secret)}[strings.ToLower(word)]
	if kind == "" || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return nil, dialect.Bad(fmt.Sprintf("%.80q names no ConfigMap or Secret", text), "write configmap/NAME or secret/NAME, of the Ingress's namespace")
	}
	return m.Secrets.CABundle(by, finding.Ref{Kind: kind, Namespace: by.Namespace, Name: name})
}
