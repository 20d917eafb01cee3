package cli

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"limpet.dev/limpet/internal/compile/gatewayapi"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/netio/clientaddr"
)

// gatewayFlags bound what Gateways may do.
type gatewayFlags struct {
	controller       string
	ports, addresses []string
}

func (g *gatewayFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&g.controller, "gateway-controller", gatewayapi.DefaultController, "serve the GatewayClasses with this controller `name`; each installation in a cluster needs its own")
	flags.StringSliceVar(&g.ports, "gateway-ports", nil, "`ports` besides 80 and 443 that HTTP and HTTPS listeners may open, such as 8000,9000-9100 (default: none)")
	flags.StringSliceVar(&g.addresses, "gateway-addresses", nil, "give each Gateway its own address from these local `ranges`, instead of --http and --https")
}

// options takes the values of --http, --https and --publish-address, which may be empty.
func (g *gatewayFlags) options(http, https string, published []string) (gatewayapi.Options, error) {
	o := gatewayapi.Options{Controller: g.controller, Published: published, HTTP: gatewayDoor(http), HTTPS: gatewayDoor(https)}
	if domain, path, _ := strings.Cut(g.controller, "/"); domain == "" || path == "" {
		return o, fmt.Errorf("--gateway-controller: %q is not a domain and a path, such as %s", g.controller, gatewayapi.DefaultController)
	}
	var ports []native.PortRange
	for _, text := range g.ports {
		r, err := native.ParsePortRange(text)
		if err != nil {
			return o, fmt.Errorf("--gateway-ports: %w", err)
		}
		ports = append(ports, r)
	}
	o.Ports = func(port uint16) bool {
		return slices.ContainsFunc(ports, func(r native.PortRange) bool { return r.Contains(port) })
	}
	for _, text := range g.addresses {
		r, err := clientaddr.ParseRange(text)
		if err != nil || r.Addr().IsUnspecified() {
			return o, fmt.Errorf("--gateway-addresses: %q is not an address or a range, such as 192.0.2.0/28", text)
		}
		o.Addresses = append(o.Addresses, r)
	}
	return o, nil
}

func gatewayDoor(addr string) gatewayapi.Door {
	_, text, _ := net.SplitHostPort(addr)
	port, _ := strconv.ParseUint(text, 10, 16)
	return gatewayapi.Door{Off: addr == "off", Port: uint16(port)}
}
