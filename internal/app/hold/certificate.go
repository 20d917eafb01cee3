package hold

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"limpet.dev/limpet/internal/kubeapi"
)

const (
	certificateLife = 365 * 24 * time.Hour
	renewBefore     = certificateLife / 3
	// trustedAfter is how long after its NotBefore, which is an hour before it was made, every API server trusts a certificate.
	trustedAfter = 2 * time.Hour
)

// The keys of the Secret. A certificate is followed by its own CA's.
const (
	pathKey             = "path"
	newestKey, olderKey = "newest.pem", "older.pem"
)

// certificates keeps the webhook's identity in a Secret that the replicas share.
type certificates struct {
	Options
	client  *kubeapi.Client
	secrets store[*corev1.Secret]
	expiry  prometheus.Gauge
	current atomic.Pointer[credentials]
}

// credentials are a Secret's content, as of one time.
type credentials struct {
	serving *tls.Certificate
	bundle  []byte
	path    string

	version string // of the Secret
	read    time.Time
}

func newCertificates(client *kubeapi.Client, v *view, opts Options, expiry prometheus.Gauge) *certificates {
	in := scope{api: client.Core, resource: "secrets", namespace: opts.Secret.Namespace, fieldSelector: "metadata.name=" + opts.Secret.Name}
	return &certificates{Options: opts, client: client, secrets: watch(v, in, new(corev1.Secret), nil, nil), expiry: expiry}
}

func (c *certificates) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return c.current.Load().serving, nil
}

func (c *certificates) path() string { return c.current.Load().path }

// load reads the Secret, and renews the certificate in it if that is due.
func (c *certificates) load(ctx context.Context) error {
	secret, ok := c.secrets.get(c.Secret.Namespace, c.Secret.Name)
	if !ok {
		return fmt.Errorf("there is no Secret %s; install the chart again, or create it with no data", c.Secret)
	}
	now := time.Now()
	if have := c.current.Load(); have != nil && have.version == secret.ResourceVersion && now.Sub(have.read) < time.Minute {
		return nil
	}
	data, err := renew(secret.Data, "*."+c.Secret.Namespace+".svc", now)
	if err != nil {
		return err
	}
	if !maps.EqualFunc(data, secret.Data, bytes.Equal) {
		secret = secret.DeepCopy()
		secret.Data = data
		if secret, err = c.client.Secrets(secret.Namespace).Update(ctx, secret, metav1.UpdateOptions{FieldManager: fieldManager}); err != nil {
			return err
		}
		c.Log.Info("made a certificate for the webhook", "secret", c.Secret.String())
	}
	next := credentialsOf(data, now)
	next.version = secret.ResourceVersion
	c.current.Store(next)
	c.expiry.Set(float64(next.serving.Leaf.NotAfter.Unix()))
	return nil
}

// renew returns a Secret's data with a path, and with a certificate that has a third of its life left.
func renew(have map[string][]byte, host string, now time.Time) (map[string][]byte, error) {
	data := map[string][]byte{}
	maps.Copy(data, have)
	if len(data[pathKey]) == 0 {
		data[pathKey] = []byte("/" + strings.ToLower(rand.Text()))
	}
	if newest := valid(data[newestKey], now); newest == nil || newest.Leaf.NotAfter.Sub(now) < renewBefore || !slices.Contains(newest.Leaf.DNSNames, host) {
		chain, key, err := cert.GenerateSelfSignedCertKeyWithOptions(cert.SelfSignedCertKeyOptions{Host: host, MaxAge: certificateLife})
		if err != nil {
			return nil, err
		}
		if delete(data, olderKey); newest != nil && slices.Contains(newest.Leaf.DNSNames, host) {
			data[olderKey] = data[newestKey]
		}
		data[newestKey] = append(chain, key...)
	}
	return data, nil
}

// credentialsOf reads renewed data. Both certificates are trusted, and the older is served until
// the newer has been for a while: a failed handshake would let a held pod go.
func credentialsOf(data map[string][]byte, now time.Time) *credentials {
	c := &credentials{serving: valid(data[newestKey], now), path: string(data[pathKey]), read: now}
	if older := valid(data[olderKey], now); older != nil && now.Sub(c.serving.Leaf.NotBefore) < trustedAfter {
		c.serving = older
	}
	for _, key := range []string{newestKey, olderKey} {
		if chain, err := cert.ParseCertsPEM(data[key]); err == nil {
			ca, _ := cert.EncodeCertificates(chain[len(chain)-1]) // into memory
			c.bundle = append(c.bundle, ca...)
		}
	}
	return c
}

// valid returns nil for text that is no key pair, or one that has expired.
func valid(pem []byte, now time.Time) *tls.Certificate {
	pair, err := tls.X509KeyPair(pem, pem)
	if err != nil || !now.Before(pair.Leaf.NotAfter) {
		return nil
	}
	return &pair
}
