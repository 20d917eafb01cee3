package kube

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"limpet.dev/limpet/internal/model/finding"
)

// maxArgs bounds the targets and ports of one command.
const maxArgs = 1024

// A kind is a type of object that has pods.
type kind struct {
	name, short, group string
}

var (
	podKind     = kind{"pod", "po", ""}
	serviceKind = kind{"service", "svc", ""}
	kinds       = []kind{
		serviceKind, {"deployment", "deploy", "apps"}, {"statefulset", "sts", "apps"}, podKind,
		{"replicaset", "rs", "apps"}, {"daemonset", "ds", "apps"}, {"job", "job", "batch"}, {"replicationcontroller", "rc", ""},
	}
)

func (k kind) resource() string { return k.name + "s" }

func (k kind) apiPath() string {
	if k.group == "" {
		return "/api/v1"
	}
	return "/apis/" + k.group + "/v1"
}

// A Request is one target of the command line, with its ports.
type Request struct {
	kind  kind
	name  string
	ports []portSpec
}

func (r Request) String() string { return r.kind.name + "/" + r.name }

// A portSpec is [LOCAL:]REMOTE.
type portSpec struct {
	remote   string // a number or a name
	local    uint16
	hasLocal bool
	implied  bool
}

// ParseArgs reads TYPE/NAME [PORT...], any number of times. Only the first
// target may be a bare pod name: later, that would be a port's.
func ParseArgs(args []string) ([]Request, error) {
	if len(args) > 2 && args[0] == "kubectl" && args[1] == "port-forward" {
		args = args[2:]
	}
	if len(args) == 0 {
		return nil, errors.New("name what to forward, as in: service/web 8080:80")
	}
	if len(args) > maxArgs {
		return nil, fmt.Errorf("%d targets and ports are more than the limit of %d", len(args), maxArgs)
	}
	var requests []Request
	for i, arg := range args {
		if i == 0 || strings.Contains(arg, "/") && !looksLikePort(arg) {
			r, err := parseTarget(arg)
			if err != nil {
				return nil, err
			}
			requests = append(requests, r)
			continue
		}
		port, err := parsePort(arg)
		if err != nil {
			return nil, err
		}
		last := &requests[len(requests)-1]
		last.ports = append(last.ports, port)
	}
	return requests, nil
}

func looksLikePort(arg string) bool { return arg != "" && strings.ContainsAny(arg[:1], ":0123456789") }

func parseTarget(arg string) (Request, error) {
	typed, name, hasType := strings.Cut(arg, "/")
	if !hasType {
		typed, name = podKind.name, arg
	}
	typed, group, hasGroup := strings.Cut(strings.ToLower(typed), ".")
	i := slices.IndexFunc(kinds, func(k kind) bool {
		return (typed == k.name || typed == k.short || typed == k.resource()) &&
			(!hasGroup || group == k.group || group == "v1."+k.group)
	})
	switch {
	case i < 0:
		var names []string
		for _, k := range kinds {
			names = append(names, k.name)
		}
		if nearest, edits := finding.Nearest(typed, names); edits > 0 && edits <= 2 {
			return Request{}, fmt.Errorf("%.80q names no type that has pods; did you mean %s/?", arg, nearest)
		}
		return Request{}, fmt.Errorf("%.80q names no type that has pods; those are %s", arg, strings.Join(names, ", "))
	case !hasType && strings.Contains(arg, ":"):
		return Request{}, fmt.Errorf("%.80q is a port; name what to forward first, as in: service/web 8080:80", arg)
	case len(validation.IsDNS1123Subdomain(name)) > 0:
		return Request{}, fmt.Errorf("%.80q is not a %s's name, which has lower-case letters, digits, - and . only; a namespace goes in -n", name, kinds[i].name)
	}
	return Request{kind: kinds[i], name: name}, nil
}

func parsePort(arg string) (portSpec, error) {
	text, protocol, hasProtocol := strings.Cut(arg, "/")
	if hasProtocol && !strings.EqualFold(protocol, "tcp") {
		return portSpec{}, fmt.Errorf("port %.40q: %s", arg, onlyTCP)
	}
	local, remote, hasLocal := strings.Cut(text, ":")
	if !hasLocal {
		local, remote = "", text
	}
	spec := portSpec{remote: remote, hasLocal: hasLocal}
	if strings.Contains(remote, ":") {
		return spec, fmt.Errorf("port %.40q is not PORT, LOCAL:REMOTE or :REMOTE; an address goes in --address", arg)
	}
	if local != "" {
		n, err := strconv.ParseUint(local, 10, 16)
		if err != nil {
			return spec, fmt.Errorf("port %.40q: the local port is not a number from 0 to 65535", arg)
		}
		spec.local = uint16(n)
	}
	if n := spec.number(); n != 0 {
		spec.remote = strconv.Itoa(int(n))
	} else if strings.Trim(remote, "0123456789") == "" || len(validation.IsDNS1123Label(remote)) > 0 {
		return spec, fmt.Errorf("port %.40q: the remote port is not a number from 1 to 65535, or a port's name", arg)
	}
	return spec, nil
}

// number is zero for a named port.
func (p portSpec) number() uint16 {
	n, err := strconv.ParseUint(p.remote, 10, 16)
	if err != nil {
		return 0
	}
	return uint16(n)
}
