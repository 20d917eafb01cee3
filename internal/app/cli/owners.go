package cli

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/compile/gatewayapi"
	"limpet.dev/limpet/internal/model/ownership"
	"limpet.dev/limpet/internal/source/cluster"
)

// An ownersStore is one that doctor can also read once.
type ownersStore interface {
	ownership.Store
	Load(context.Context) (ownership.Stored, error)
}

// ownersStore returns the store that --owners names, or the default one, or nil if none is needed.
func (s *sourceFlags) ownersStore(config *rest.Config, o compile.Options, flag, stateDir string) (ownersStore, error) {
	switch {
	case flag == off, flag == "" && s.namespace != "": // one namespace contests no host
		return nil, nil
	case config == nil && flag != "":
		return ownership.File(flag), nil
	case config == nil:
		return ownersFile(cmp.Or(stateDir, defaultStateDir()), s.files, o)
	}
	// Every cluster has kube-system, and tenants cannot write there.
	namespace, name, err := splitName("--owners", cmp.Or(flag, metav1.NamespaceSystem+"/limpet-"+ownersName(o)))
	if err != nil {
		return nil, err
	}
	store, err := cluster.NewOwners(config, namespace, name)
	if err != nil {
		return nil, fmt.Errorf("--owners: %w", err)
	}
	return store, nil
}

func ownersFile(dir string, files []string, o compile.Options) (ownersStore, error) {
	if dir == "" {
		return nil, nil
	}
	var paths []string
	for _, file := range files {
		path, err := filepath.Abs(file)
		if err != nil {
			return nil, err
		}
		paths = append(paths, path)
	}
	return ownership.File(filepath.Join(dir, ownersName(o, paths...))), nil
}

// ownersName is the same for replicas, and differs for installations that serve other objects.
func ownersName(o compile.Options, paths ...string) string {
	parts := slices.DeleteFunc(slices.Concat(o.IngressClasses, []string{o.Gateway.Controller}, paths), func(part string) bool {
		return part == gatewayapi.DefaultController
	})
	if slices.Sort(parts); len(parts) == 0 || slices.Equal(parts, []string{compile.DefaultClass}) {
		return "owners"
	}
	digest := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return fmt.Sprintf("owners-%x", digest[:5])
}

// held reads the record for doctor. Without it doctor goes by age, and says so.
func (s *sourceFlags) held(ctx context.Context, config *rest.Config, o compile.Options, flag string) (ownership.Record, error) {
	store, err := s.ownersStore(config, o, flag, "")
	if store == nil || s.namespace != "" {
		return nil, err
	}
	stored, err := store.Load(ctx)
	if err != nil {
		fmt.Fprintln(os.Stderr, "Taking the oldest object to own a contested host or port, since Limpet's record cannot be read:", err)
	}
	return ownership.Parse(stored.Text), nil
}

// defaultStateDir is empty if there is no home directory.
func defaultStateDir() string {
	state := os.Getenv("XDG_STATE_HOME")
	if home, err := os.UserHomeDir(); state == "" && err == nil {
		state = filepath.Join(home, ".local", "state")
	}
	if state == "" {
		return ""
	}
	return filepath.Join(state, "limpet")
}
