package compile

import (
	"fmt"
	"testing"

	"k8s.io/client-go/util/cert"

	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/objects"
)

func tlsSecretDoc(t testing.TB, id string) string {
	crt, key, err := cert.GenerateSelfSignedCertKey("example.com", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("apiVersion: v1\nkind: Secret\n%s\nstringData: {tls.crt: %q, tls.key: %q}", metaOf(id, ""), crt, key)
}

func TestASecretIsParsedOnce(t *testing.T) {
	const secure = ", tls: [{secretName: tls}]"
	set := setOf(t, serviceDoc("x/web", "", ""), tlsSecretDoc(t, "x/tls"),
		ingressDoc("x/a", "", rulesFor("a.example.com", "/")+secure), ingressDoc("x/b", "", rulesFor("b.example.com", "/")+secure))
	if got := Compile(set, allClasses).Snapshot.Site.Certificates; got[0].Pair != got[1].Pair {
		t.Error("one compile parsed it twice")
	}

	cached := Options{FromFiles: true, Certificates: new(ir.CertificateCache)}
	first := Compile(set, cached).Snapshot.Site.Certificates[0].Pair
	if Compile(set, cached).Snapshot.Site.Certificates[0].Pair != first {
		t.Error("the next compile parsed it again")
	}
	secret, _ := objects.Secret.Get(set, "x", "tls")
	secret = secret.DeepCopy()
	secret.Data["tls.key"] = nil
	set.Apply(objects.Change{Ref: objects.Secret.RefOf(secret), Object: secret})
	for range 2 {
		expectFindings(t, Compile(set, cached).Findings, "no usable tls.crt", "no usable tls.crt")
	}
}
