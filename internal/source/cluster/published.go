package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// published is where clients reach Limpet.
type published struct {
	service   finding.Ref
	addresses atomic.Pointer[[]string]
	// inner is set if the Service has no outside address, and waits for none.
	inner atomic.Bool

	log    *slog.Logger
	seldom rate.Sometimes
}

func newPublished(options TargetOptions) (*published, error) {
	if len(options.PublishAddresses) > 0 && options.PublishService != "" {
		return nil, errors.New("give --publish-address or --publish-service, not both")
	}
	p := &published{log: cmp.Or(options.Log, slog.New(slog.DiscardHandler)), seldom: rate.Sometimes{Interval: time.Minute}}
	if options.PublishService != "" {
		namespace, name, _ := strings.Cut(options.PublishService, "/")
		if p.service = objects.Service.Ref(namespace, name); namespace == "" || !validRef(p.service) {
			return nil, fmt.Errorf("--publish-service %q: write NAMESPACE/NAME", options.PublishService)
		}
		return p, nil
	}
	var addresses []string
	for _, given := range options.PublishAddresses {
		address := strings.ToLower(strings.TrimSpace(given))
		if ip, err := netip.ParseAddr(address); err == nil && ip.Zone() == "" {
			address = ip.Unmap().String()
		} else if len(content.IsDNS1123Subdomain(address)) > 0 || strings.Trim(address, "0123456789.") == "" {
			return nil, fmt.Errorf("--publish-address %q: write an IP address or a host name, without scheme or port", given)
		}
		addresses = append(addresses, address)
	}
	p.set(addresses)
	return p, nil
}

// Internal reports whether the Service has no outside address, and waits for none.
func (t *Target) Internal() bool { return t.published.inner.Load() }

// Addresses returns the IP addresses and host names that are published, sorted.
// known is false until the Service that has them has been read.
func (t *Target) Addresses() (addresses []string, known bool) {
	if addresses := t.published.addresses.Load(); addresses != nil {
		return slices.Clone(*addresses), true
	}
	return nil, false
}

func (p *published) set(addresses []string) {
	slices.Sort(addresses)
	p.addresses.Store(new(slices.Compact(addresses)))
}

// Run follows the Service whose addresses are published, if there is one, until ctx ends.
func (t *Target) Run(ctx context.Context) {
	if p := t.published; p.service.Name != "" {
		t.client.followOne(ctx, serviceKind, p.service, p.seen)
	}
}

func (p *published) seen(o objects.Object, err error) {
	if service, exists := o.(*corev1.Service); exists {
		addresses := addressesOf(service)
		p.set(addresses)
		p.inner.Store(len(addresses) == 0 && service.Spec.Type != corev1.ServiceTypeLoadBalancer)
		return
	}
	if err == nil {
		p.set(nil)
		err = fmt.Errorf("there is no %s", p.service)
	}
	p.seldom.Do(func() { p.log.Warn("cannot read the addresses of --publish-service", "err", err) })
}

// addressesOf returns the addresses at which clients outside the cluster reach a
// Service. Tools such as external-dns put them in public DNS.
func addressesOf(service *corev1.Service) []string {
	spec := service.Spec
	addresses := slices.Clone(spec.ExternalIPs)
	switch spec.Type {
	case corev1.ServiceTypeExternalName:
		addresses = []string{strings.TrimSuffix(spec.ExternalName, ".")}
	case corev1.ServiceTypeLoadBalancer:
		for _, ingress := range service.Status.LoadBalancer.Ingress {
			addresses = append(addresses, cmp.Or(ingress.IP, ingress.Hostname))
		}
	}
	return slices.DeleteFunc(addresses, func(a string) bool { return a == "" })
}
