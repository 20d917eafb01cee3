package cluster

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
)

// Identity tells a cluster from every other, and from itself rebuilt: it is the UID of
// kube-system, or of namespace if that is the only one read. It waits for an API
// server that is down, and is empty if Limpet may not read the Namespace.
func Identity(ctx context.Context, config *rest.Config, namespace string, log *slog.Logger) (uid string, err error) {
	client, err := newClient(config, -1)
	if err != nil {
		return "", err
	}
	name, said := cmp.Or(namespace, metav1.NamespaceSystem), false
	err = wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		switch object, err := client.typed.Namespaces().Get(ctx, name, metav1.GetOptions{}); {
		case err == nil:
			uid = string(object.UID)
		case apierrors.IsForbidden(err), apierrors.IsUnauthorized(err), apierrors.IsNotFound(err):
			log.Warn("cannot tell this cluster's pins from another's; allow get on the Namespace, or give --pins a prefix", "namespace", name, "cause", err)
		default:
			if !said {
				log.Warn("waiting for the API server", "cause", err)
			}
			said = true
			return false, nil
		}
		return true, nil
	})
	return uid, err
}
