// Package layers keeps the code's one direction: source, objects, compile, snapshot, door, affinity, upstream.
package layers

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"limpet.dev/limpet/test/process"
)

const module = "limpet.dev/limpet/"

// mayImport has, for each folder, what it may import from outside itself, and why. A
// folder stands for all below it. Any under internal may import the shared ones.
var mayImport = map[string]map[string]string{
	"affinity":        {},
	"model":           {},
	"display":         {},
	"limits":          {},
	"kubeapi":         {},
	"upstream":        {},
	"session":         {},
	"netio":           {"limits/budget": "pipes take descriptors from the process's budget"},
	"source":          {"compile/gatewayapi": "a file's fields are checked against the shapes that the dialect decodes"},
	"source/podcause": {"session/journal": "it gives the journal its causes", "hold": "a hold's mark says why a pod went"},
	"compile": {
		"netio/clientaddr": "it closes address guards where no client's address is known",
		"session/cookie":   "cookies' names are settled here",
		"upstream/connect": "it refuses the addresses that are never dialled",
	},
	"reconcile": {
		"compile":          "it runs the compiler",
		"session/pools":    "it gives the pools their pods",
		"upstream/connect": "an ExternalName must not lead to an address that is never dialled",
	},
	"writeback": {"compile/gatewayapi": "it writes the status that the dialect works out", "session/journal": "and an Event for each pod's loss"},
	"door": {
		"limits":         "doors admit work",
		"netio":          "doors own sockets",
		"upstream":       "doors dial pods",
		"session/cookie": "the HTTP door issues the cookie",
	},
	"door/forward":      {"display": "it talks to a person at a terminal"},
	"door/forward/kube": {"compile/endpoints": "a port-forward is its own source, and reads slices as serve does"},
	"api": {
		"session":          "the APIs show and pass on sessions",
		"netio/clientaddr": "their connections are shared out by client",
		"limits/connlimit": "and bounded",
	},
	"hold": {"compile/native": "it writes the annotation that drains a pod"},
	"app":  {"": "it puts the rest together"},
}

var shared = map[string]string{
	"affinity":      "pods and keys are every layer's words",
	"model":         "it is the data that layers hand each other",
	"kubeapi":       "it is the client for Kubernetes, in the layers that may have one",
	"limits/panics": "any layer may stop a panic",
}

// mustNotImport has the outside packages that a folder stays clear of, and why.
var mustNotImport = map[string]map[string]string{
	"":               {"k8s.io/client-go/kubernetes": "that links every API group; use kubeapi"},
	"affinity":       {"k8s.io": "it is public, and knows nothing of Kubernetes", "net/http": "nor of HTTP"},
	"compile":        {"k8s.io/client-go": "it is pure: the same objects give the same snapshot"},
	"hold":           {"k8s.io/client-go": "it only decides"},
	"model/snapshot": {"k8s.io": "doors see no Kubernetes object"},
	"door/httpgw":    {"k8s.io": "it serves a snapshot"},
	"door/stream":    {"k8s.io": "it serves a snapshot"},
	"door/dns":       {"k8s.io": "it serves a snapshot"},
	"session":        {"k8s.io": "sessions are the same with files and with a cluster"},
}

func within(name, folder string) bool {
	return folder == "" || name == folder || strings.HasPrefix(name, folder+"/")
}

func TestImportsFollowTheFlow(t *testing.T) {
	used := map[[2]string]bool{}
	eachImport(t, func(file, from, imported string) {
		outside := imported
		if imported == module+"internal/kubeapi" {
			outside = "k8s.io/client-go"
		}
		for folder, banned := range mustNotImport {
			for prefix, why := range banned {
				if within(from, folder) && within(outside, prefix) {
					t.Errorf("%s imports %s, but %s", file, imported, why)
				}
			}
		}
		to, ours := strings.CutPrefix(imported, module)
		to = strings.TrimPrefix(to, "internal/")
		layer, _, _ := strings.Cut(from, "/")
		if _, known := mayImport[layer]; !known {
			t.Fatalf("%s is in no layer; move it, or add one to mayImport", file)
		}
		allowed := !ours || within(to, layer)
		for target := range shared {
			allowed = allowed || layer != "affinity" && within(to, target)
		}
		for folder, targets := range mayImport {
			for target := range targets {
				if ours && within(from, folder) && within(to, target) {
					allowed, used[[2]string{folder, target}] = true, true
				}
			}
		}
		if !allowed {
			t.Errorf("%s imports %s, against the flow; move the code, or give the reason in mayImport", file, to)
		}
	})
	for folder, targets := range mayImport {
		for target := range targets {
			if !used[[2]string{folder, target}] {
				t.Errorf("%s no longer imports %s; take that out of mayImport", folder, target)
			}
		}
	}
}

// compileSteps orders the packages of compile. Each may import only those of earlier steps, so
// the model and the pass that resolves it know no dialect.
var compileSteps = [][]string{
	{"dialect"},
	{"ir"},
	{"resolve", "ingress", "gatewayapi"},
	{"native"},             // its table lists the annotation of Gateways
	{"gke", "endpoints"},   // Limpet's own annotations outrank GKE's, and mark pods
	{"nginx", "nodeagent"}, // the TLS redirect heeds GKE's annotation; the agent needs pods
	{"others"},             // its findings name the annotations of ingress-nginx that do the same
}

func TestCompileImportsFollowItsSteps(t *testing.T) {
	step := func(name string) int {
		i := slices.IndexFunc(compileSteps, func(names []string) bool { return slices.Contains(names, name) })
		if i < 0 {
			t.Fatalf("add %s to compileSteps", name)
		}
		return i
	}
	eachImport(t, func(file, from, imported string) {
		from, below := strings.CutPrefix(from, "compile/")
		to, sibling := strings.CutPrefix(imported, module+"internal/compile/")
		if below && sibling && (step(to) >= step(from) || to == "resolve") {
			t.Errorf("%s imports %s; hand that on through package ir", file, to)
		}
	})
}

// eachImport reads the product's files for every platform, without its tests.
func eachImport(t *testing.T, visit func(file, from, imported string)) {
	root := os.DirFS(process.Root(t))
	for _, top := range []string{"affinity", "internal"} {
		process.Check(t, fs.WalkDir(root, top, func(file string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(file, ".go") || strings.HasSuffix(file, "_test.go") {
				return err
			}
			text, err := fs.ReadFile(root, file)
			process.Check(t, err)
			parsed, err := parser.ParseFile(token.NewFileSet(), file, text, parser.ImportsOnly)
			process.Check(t, err)
			for _, spec := range parsed.Imports {
				imported, _ := strconv.Unquote(spec.Path.Value)
				visit(file, strings.TrimPrefix(path.Dir(file), "internal/"), imported)
			}
			return nil
		}))
	}
}
