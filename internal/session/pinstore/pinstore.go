// Package pinstore keeps pins beyond one process: in a file for one replica, or
// in Valkey for many. docs/pins.md describes both formats.
package pinstore

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/affinity"
)

// Pools are what a store fills with its pins.
type Pools interface {
	Pool(name string) *affinity.Pool
	Find(name string) *affinity.Pool
	All() []*affinity.Pool
	// Freeze and Thaw frame the outage of a shared store; see [affinity.Pool.Freeze].
	Freeze(at time.Time)
	Thaw()
}

// A Cluster says whose pins a shared store is asked for. The zero value shares them with any.
type Cluster struct {
	// UID tells the cluster from every other.
	UID string
	// Namespace, if set, is the only one served, and UID is its own.
	Namespace string
}

// A backend is one kind of store, without the guard against its failures.
type backend interface {
	affinity.Store
	// start hands the pools every live pin, and keeps them in step until close.
	// It calls lost when it can no longer do that, with a check for recovery.
	start(ctx context.Context, cluster Cluster, pools Pools, lost func(error, call)) error
	close() error
}

// A call is one exchange with a backend.
type call func(context.Context) error

// Options configure [Open].
type Options struct {
	// Password, if set, is Valkey's, in place of one in the address.
	Password string
	Log      *slog.Logger
	Metrics  prometheus.Registerer
}

// Open connects to the store that spec names: file:PATH, or a valkey:// or
// valkeys:// address. For "memory" it returns nil. A Valkey that is away is no
// error, and no error holds a password.
func Open(spec string, opts Options) (*Store, error) {
	scheme, path, _ := strings.Cut(spec, ":")
	switch scheme {
	case "memory":
		if spec == scheme {
			return nil, nil
		}
	case "file":
		if path = strings.TrimPrefix(path, "//"); path == "" {
			return nil, errors.New("file: has no path; write file:/var/lib/limpet/pins.db")
		}
		b, err := openFile(path)
		if err != nil {
			return nil, err
		}
		return guard(b, "file:"+path, fileTimeout, opts), nil
	case "valkey", "valkeys", "redis", "rediss":
		address, err := parseAddress(spec, opts.Password)
		if err != nil {
			return nil, err
		}
		b, err := openValkey(address, opts.Log)
		if err != nil {
			return nil, err
		}
		s := guard(b, address.name, address.timeout, opts)
		s.shared, s.valkey, b.answered = true, b, s.answered
		return s, nil
	}
	// The value is not repeated: a mistyped address may hold a password.
	return nil, errors.New("the value is not memory, file:PATH, valkey://HOST:PORT or valkeys://HOST:PORT")
}

func micros(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMicro()
}

var errClosed = errors.New("the pin store is closed")
