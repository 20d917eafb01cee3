package cluster

import (
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
)

func TestPublishFlags(t *testing.T) {
	target := func(service string, addresses ...string) (*Target, error) {
		return NewTarget(&rest.Config{Host: "https://127.0.0.1:1"}, TargetOptions{PublishService: service, PublishAddresses: addresses})
	}
	r, err := target("", "LB.example.com", " 192.0.2.1", "::ffff:192.0.2.1")
	if err != nil {
		t.Fatal(err)
	}
	if got, ok := r.Addresses(); !ok || !slices.Equal(got, []string{"192.0.2.1", "lb.example.com"}) {
		t.Errorf("got %q, %v", got, ok)
	}
	for _, test := range []struct{ service, address, want string }{
		{"", "192.0.2.1:80", "without scheme or port"},
		{"", "192.0.2.300", "write an IP address or a host name"},
		{"limpet", "", "write NAMESPACE/NAME"},
		{"a/b", "192.0.2.1", "not both"},
	} {
		if _, err := target(test.service, strings.Fields(test.address)...); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%+v: got %v", test, err)
		}
	}
}
