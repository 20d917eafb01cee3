package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"limpet.dev/limpet/internal/app/serve"
	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/netio/clientaddr"
)

// clientFlags say which addresses are clients', and who may name a client.
type clientFlags struct {
	trusted, direct, proxyProtocol []string
	dnsTrusted, dnsDirect          []string
}

func (f *clientFlags) add(flags *pflag.FlagSet) {
	flags.StringSliceVar(&f.trusted, "trusted-proxies", nil, "addresses and `ranges` that may name the client, by X-Forwarded-For, PROXY header or EDNS")
	flags.StringSliceVar(&f.proxyProtocol, "proxy-protocol", nil, "`doors` at which trusted proxies send a PROXY header: http, https, stream")
	flags.StringSliceVar(&f.direct, "direct-clients", clientaddr.DefaultDirect, "`ranges` whose addresses are clients' own and no proxy's, or all, public, loopback or none")
	flags.StringSliceVar(&f.dnsTrusted, "dns-trusted-proxies", nil, "further `ranges`, such as CoreDNS's, that may name the client at the DNS door alone")
	flags.StringSliceVar(&f.dnsDirect, "dns-direct-clients", clientaddr.DefaultDirect, "the same as --direct-clients, for the DNS door: `ranges`, or all, public, loopback or none")
}

// assumeKnown is for doctor, which cannot tell what $(NAME) in a pod's arguments stands for.
// If one of these flags has that, clients' addresses are taken to be known.
func (f *clientFlags) assumeKnown() {
	isVariable := func(text string) bool { return strings.Contains(text, "$(") }
	if slices.ContainsFunc(slices.Concat(f.trusted, f.direct, f.proxyProtocol, f.dnsTrusted, f.dnsDirect), isVariable) {
		*f = clientFlags{direct: []string{"all"}, dnsDirect: []string{"all"}}
	}
}

func (f *clientFlags) options() (o compile.ClientOptions, err error) {
	if o.HTTP.Trusted, err = clientaddr.ParseTrusted(f.trusted); err != nil {
		return o, fmt.Errorf("--trusted-proxies: %w", err)
	}
	if o.HTTP.Direct, err = clientaddr.ParseDirect(f.direct); err != nil {
		return o, fmt.Errorf("--direct-clients: %w", err)
	}
	if o.DNS.Trusted, err = clientaddr.ParseTrusted(slices.Concat(f.trusted, f.dnsTrusted)); err != nil {
		return o, fmt.Errorf("--dns-trusted-proxies: %w", err)
	}
	if o.DNS.Direct, err = clientaddr.ParseDirect(f.dnsDirect); err != nil {
		return o, fmt.Errorf("--dns-direct-clients: %w", err)
	}
	for _, door := range f.proxyProtocol {
		if !slices.Contains([]string{serve.HTTP, serve.HTTPS, serve.Stream}, door) {
			return o, fmt.Errorf("--proxy-protocol: %q is not http, https or stream", door)
		}
		if len(o.HTTP.Trusted) == 0 {
			return o, fmt.Errorf("--proxy-protocol %s: only trusted peers may send the header; name them with --trusted-proxies", door)
		}
	}
	o.ProxyStreams, o.ProxyPassthroughs = slices.Contains(f.proxyProtocol, serve.Stream), slices.Contains(f.proxyProtocol, serve.HTTPS)
	return o, nil
}
