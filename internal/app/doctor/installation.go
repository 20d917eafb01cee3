package doctor

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

// An installation is one limpet serve.
type installation struct {
	// workload is nil for the one that is assumed, and then so are the flags below it.
	workload *workload
	options  compile.Options
	uses     []snapshot.Use

	field                         string // of its arguments
	namespace, pins, maxPins, dns string
	cookieSecretFile, trusted     string
}

// findInstallations lists the workloads that run limpet serve, and last an assumed one.
func (e *exam) findInstallations() {
	for _, w := range e.workloads {
		for n, c := range w.template.Spec.Containers {
			if args, ok := serveArgs(c); ok {
				e.addInstallation(&installation{workload: w, field: fmt.Sprintf("spec.template.spec.containers[%d].args", n)}, args)
			}
		}
	}
	e.installations = append(e.installations, &installation{options: e.Compile})
}

func serveArgs(c corev1.Container) ([]string, bool) {
	words := slices.Concat(c.Command, c.Args)
	i := slices.Index(words, "serve")
	if i < 0 || i > 1 {
		return nil, false
	}
	program := c.Image
	if i == 1 {
		program = words[0]
	}
	return words[i+1:], strings.HasPrefix(program[strings.LastIndexByte(program, '/')+1:], "limpet")
}

func (e *exam) addInstallation(i *installation, args []string) {
	flags := pflag.NewFlagSet("serve", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.StringVarP(&i.namespace, "namespace", "n", "", "")
	flags.StringVar(&i.pins, "pins", "memory", "")
	flags.StringVar(&i.maxPins, "max-pins", "", "")
	flags.StringVar(&i.dns, "dns", "off", "")
	flags.StringVar(&i.cookieSecretFile, "cookie-secret-file", "", "")
	flags.StringVar(&i.trusted, "trusted-proxies", "", "")
	manifests, streamPorts := flags.StringP("filename", "f", "", ""), flags.String("stream-ports", "", "")
	err := flags.Parse(args)
	if strings.Contains(i.namespace, "$(") { // the pod's own, by the downward API
		i.namespace = i.workload.ref.Namespace
	}
	if i.options = e.Compile; err == nil && e.CompileFor != nil {
		i.options, err = e.CompileFor(args)
	}
	if err != nil {
		if i.options = e.Compile; !slices.ContainsFunc(args, func(arg string) bool { return strings.Contains(arg, "$(") }) {
			e.add(finding.Error, dialect.CodeBadValue, i.workload.ref, i.field, "limpet serve will not start: "+err.Error(), "correct the argument")
		}
	}
	if *manifests == "" && *streamPorts == "" && i.options.StreamPorts == nil { // whatever doctor reads, it reads a cluster
		i.options.StreamPorts = native.NoPorts
	}
	e.installations = append(e.installations, i)
}

func (i *installation) serves(in *ingress) bool {
	classes := i.options.IngressClasses
	if len(classes) == 0 {
		classes = []string{compile.DefaultClass}
	}
	return slices.Contains(classes, in.class) && (i.namespace == "" || i.namespace == in.Namespace)
}

func (e *exam) installationFor(in *ingress) *installation {
	for _, i := range e.installations {
		if i.serves(in) || in.class == "" {
			return i
		}
	}
	return e.installations[len(e.installations)-1]
}

func (e *exam) checkInstallations() {
	for _, i := range e.installations {
		if i.workload == nil {
			continue
		}
		if i.workload.replicas > 1 {
			e.checkCookieSecret(i)
		}
		if at := slices.IndexFunc(i.uses, func(u snapshot.Use) bool { return keyedBy(u, snapshot.ClientIP) }); at >= 0 && i.trusted == "" {
			e.checkFront(i, i.uses[at])
		}
	}
}

// unshared reports whether several replicas each keep their own pins.
func (i *installation) unshared() bool {
	return i.workload != nil && i.workload.replicas > 1 && i.maxPins != "0" && (i.pins == "memory" || strings.HasPrefix(i.pins, "file:"))
}

func (e *exam) checkCookieSecret(i *installation) {
	at := slices.IndexFunc(i.uses, func(u snapshot.Use) bool { return keyedBy(u, snapshot.IssuedCookie, snapshot.IssuedHeader) })
	if at >= 0 && i.cookieSecretFile == "" {
		e.adopt(finding.Finding{
			Code: CodeNoCookieSecret, Severity: finding.Error, Place: e.set.Place(i.workload.ref, i.field),
			Cause: fmt.Sprintf("%d replicas each make their own cookie secret, so each takes the others' cookies for %s as forged", i.workload.replicas, i.uses[at].Owner),
			Fix:   "mount one Secret in all of them, and add --cookie-secret-file=PATH",
		})
	}
}

// checkFront looks at what stands between clients and a Limpet that goes by their addresses.
func (e *exam) checkFront(i *installation, u snapshot.Use) {
	for _, s := range objects.Service.All(&e.set) {
		if s.Namespace != i.workload.ref.Namespace || !i.workload.selectedBy(s) {
			continue
		}
		ref := objects.Service.RefOf(s)
		if paths := e.pathsTo[ref]; len(paths) > 0 {
			e.adopt(finding.Finding{
				Code: CodeClientHidden, Severity: finding.Error, Place: e.set.Place(i.workload.ref, i.field),
				Cause: fmt.Sprintf("%s goes by client address, but behind %s Limpet sees only the address of %s", u.Owner, paths[0].ingress.ref, paths[0].ingress.controller.name),
				Fix:   "add --trusted-proxies=CIDR with the addresses of that controller, so that Limpet reads X-Forwarded-For",
			})
		} else if spreadsOverNodes(s) {
			e.add(finding.Error, CodeClientHidden, ref, "spec.externalTrafficPolicy",
				fmt.Sprintf("%s goes by client address, but with the policy Cluster Limpet sees the address of whichever node took the connection", u.Owner),
				"set externalTrafficPolicy: Local")
		}
	}
}
