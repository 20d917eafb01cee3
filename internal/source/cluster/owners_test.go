package cluster

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"limpet.dev/limpet/internal/model/ownership"
)

func TestTrimmingKeepsTheRecordOfOwners(t *testing.T) {
	want := ownership.Stored{Text: "shop host shop.test\n", Version: "7"}
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{ResourceVersion: want.Version}, Data: map[string]string{ownersKey: want.Text}}
	if trim(object); storedIn(object) != want {
		t.Errorf("got %+v, want %+v", storedIn(object), want)
	}
}
