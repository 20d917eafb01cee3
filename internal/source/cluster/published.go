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
	"k8s.io/apimachinery/pkg/fields"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// published is where clients reach Limpet. It is the sink of the watch on the
// Service that says so, if there is one.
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
	p := &published{log: orDiscard(options.Log), seldom: rate.Sometimes{Interval: time.Minute}}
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
		follower{
			client: t.client, scope: scope{kind: serviceKind, namespace: p.service.Namespace}, sink: p,
			selector: fields.OneTermEqualSelector("metadata.name", p.service.Name).String(),
		}.run(ctx)
	}
}

func (p *published) put(o objects.Object) {
	service := o.(*corev1.Service)
	addresses := addressesOf(service)
	p.set(addresses)
	p.inner.Store(len(addresses) == 0 && service.Spec.Type != corev1.ServiceTypeLoadBalancer)
}

func (p *published) remove(objects.Object) { p.replace(nil, "") }

func (p *published) reached(string) {}

func (p *published) replace(all []objects.Object, _ string) {
	if len(all) > 0 {
		p.put(all[0])
		return
	}
	p.set(nil)
	p.failing(fmt.Errorf("there is no %s", p.service))
}

func (p *published) failing(err error) {
	if err != nil {
		p.seldom.Do(func() { p.log.Warn("cannot read the addresses of --publish-service", "err", err) })
	}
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
