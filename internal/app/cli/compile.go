package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/model/objects"
)

// compileFlags say which objects are served, and what they may ask for.
type compileFlags struct {
	o                  compile.Options
	clients            clientFlags
	streamPorts        []string
	defaultCertificate string
	nginxConfigMap     string
	owners             string
}

func (f *compileFlags) add(flags *pflag.FlagSet) {
	f.clients.add(flags)
	flags.StringSliceVar(&f.o.IngressClasses, "ingress-class", nil, "ingress `class` to serve (repeatable; default: "+compile.DefaultClass+", or every class with -f)")
	flags.StringSliceVar(&f.o.SharedHosts, "shared-hosts", nil, "`hosts` that any namespace may use: a name, *.name, * for rules without a host, or all")
	flags.StringVar(&f.owners, "owners", "", "where to record which namespace serves each host and port: a ConfigMap as `namespace/name`, with -f a file, or off (default: in kube-system, or the state directory)")
	flags.StringSliceVar(&f.streamPorts, "stream-ports", nil, "ports and `ranges` that limpet.dev/listen and TLS, TCP or UDP listeners may open, or none (default: none, or any with -f)")
	flags.BoolVar(&f.o.ExternalNames, "allow-external-name", false, "allow ExternalName Services as backends")
	flags.BoolVar(&f.o.Nginx.AdoptCookies, "adopt-nginx-cookies", false, "let ingress-nginx's persistent cookies keep their pods during a migration; any client can then choose its pod")
	flags.StringVar(&f.nginxConfigMap, "nginx-configmap", "", "ingress-nginx's ConfigMap, as `namespace/name`, whose settings and guards then hold for every Ingress")
	flags.StringVar(&f.defaultCertificate, "default-certificate", "", "TLS Secret, as `namespace/name`, for names without their own (default: self-signed)")
}

func (f *compileFlags) options() (o compile.Options, err error) {
	o = f.o
	if o.Clients, err = f.clients.options(); err != nil {
		return o, err
	}
	for _, text := range f.streamPorts {
		if text == "none" {
			o.StreamPorts = append(o.StreamPorts, native.NoPorts...)
			continue
		}
		ports, err := native.ParsePortRange(text)
		if err != nil {
			return o, fmt.Errorf("--stream-ports: %w", err)
		}
		o.StreamPorts = append(o.StreamPorts, ports)
	}
	for i, host := range o.SharedHosts {
		o.SharedHosts[i] = strings.ToLower(host)
	}
	if f.defaultCertificate != "" {
		namespace, name, err := splitName("--default-certificate", f.defaultCertificate)
		if err != nil {
			return o, err
		}
		o.DefaultCertificate = objects.Secret.Ref(namespace, name)
	}
	if f.nginxConfigMap != "" {
		namespace, name, err := splitName("--nginx-configmap", f.nginxConfigMap)
		if err != nil {
			return o, err
		}
		o.Nginx.ConfigMap = objects.ConfigMap.Ref(namespace, name)
	}
	return o, nil
}

func splitName(flag, text string) (namespace, name string, err error) {
	namespace, name, _ = strings.Cut(text, "/")
	if namespace == "" || name == "" || strings.Contains(name, "/") {
		return "", "", fmt.Errorf("%s: %q is not NAMESPACE/NAME", flag, text)
	}
	return namespace, name, nil
}
