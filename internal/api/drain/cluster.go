package drain

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"limpet.dev/limpet/internal/kubeapi"
)

const (
	lookupTimeout = 3 * time.Second
	// lookupsPerSecond bounds what callers of the hook can make Limpet ask of the API server.
	lookupsPerSecond = 20
)

var errNoPod = errors.New("no such pod")

// A Lookup reports whether a pod is being deleted.
type Lookup func(ctx context.Context, namespace, name string) (deleted bool, err error)

// InCluster looks pods up in the one namespace that is served, or in all. It asks the API
// server: a watch that lags would take a deleted pod for one that is only restarting.
// Without a cluster it returns nil.
func InCluster(config *rest.Config, served string) Lookup {
	if config == nil {
		return nil
	}
	config = rest.CopyConfig(config)
	config.QPS, config.Burst = lookupsPerSecond, 5*lookupsPerSecond
	client, clientErr := kubeapi.New(config)
	return func(ctx context.Context, namespace, name string) (bool, error) {
		if clientErr != nil {
			return false, clientErr
		}
		if served != "" && namespace != served || len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0 {
			return false, errNoPod
		}
		ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
		defer cancel()
		pod, err := client.Pods(namespace).Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return false, errNoPod
		}
		return err == nil && pod.DeletionTimestamp != nil, err
	}
}
