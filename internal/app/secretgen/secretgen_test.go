package secretgen

import (
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestFill(t *testing.T) {
	ours := map[string]string{"app.kubernetes.io/name": "limpet"}
	want := Secret{Name: "cookie", Keys: []string{"next", "secret"}, Labels: ours}
	for name, c := range map[string]struct {
		labels map[string]string
		keys   []string
		kept   bool
	}{
		"the installation's": {ours, []string{"next", "secret"}, true},
		"a user's":           {nil, []string{"next", "old", "secret"}, false},
	} {
		got := want.fill(&corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Labels: c.labels}, Data: map[string][]byte{"secret": []byte("in use"), "old": []byte("retired")},
		})
		if keys := slices.Sorted(maps.Keys(got.Data)); !slices.Equal(keys, c.keys) || string(got.Data["secret"]) != "in use" || len(got.Data["next"]) < 32 {
			t.Errorf("%s: %q", name, got.Data)
		}
		if kept := got.Annotations["argocd.argoproj.io/sync-options"] == "Prune=false"; kept != c.kept {
			t.Errorf("%s: %v", name, got.Annotations)
		}
	}
	if a, b := want.fill(new(corev1.Secret)), want.fill(new(corev1.Secret)); string(a.Data["secret"]) == string(b.Data["secret"]) {
		t.Error("two installations got one value")
	}
}
