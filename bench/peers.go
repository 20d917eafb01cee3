//go:build linux

package main

import (
	"fmt"
	"net/netip"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"limpet.dev/limpet/bench/rig"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
	"limpet.dev/limpet/test/tools"
)

// startLimpet runs `limpet serve` on manifests, with only the doors that flags open.
func startLimpet(b *rig.B, manifests string, flags ...string) *rig.Proxy {
	p := b.StartProxy(process.Limpet(b), slices.Concat([]string{
		"serve", "-f", b.File("manifests.yaml", manifests), "--state-dir", b.TempDir(),
		"--http=off", "--https=off", "--admin=off", "--control=off", "--access-log=off",
	}, flags)...)
	p.WaitFor(`msg=ready`)
	return p
}

func startHAProxy(b *rig.B, config string) *rig.Proxy {
	b.Version("HAProxy", "haproxy", "-v")
	return b.StartProxy("haproxy", "-db", "-f", b.File("haproxy.cfg", config))
}

// nginxCommand runs nginx as a single worker, given its http or stream block.
func nginxCommand(b *rig.B, block string) *exec.Cmd {
	b.Version("nginx", "nginx", "-v")
	config := "user root; daemon off; master_process off; pid nginx.pid; error_log stderr warn;\nevents { worker_connections 20000; }\n"
	if module, err := tools.Find("ngx_stream_module.so"); err == nil { // else it may be built in
		config = "load_module " + module + ";\n" + config
	}
	path := b.File("nginx.conf", config+block)
	return process.Command(b, "nginx", "-p", filepath.Dir(path), "-c", path, "-e", "stderr")
}

// freeAddr returns a loopback address to listen on.
func freeAddr() string { return fmt.Sprint("127.0.0.1:", cluster.FreePort()) }

// newPodIPs returns unused addresses for n backends.
func newPodIPs(n int) []netip.Addr {
	ips := make([]netip.Addr, n)
	for i := range ips {
		ips[i], _ = cluster.NextPodIPs()
	}
	return ips
}

// forEachPod repeats a line of configuration, with {name} as pod-0, pod-1… and {ip} as its address.
func forEachPod(ips []netip.Addr, line string) string {
	var text strings.Builder
	for i, ip := range ips {
		text.WriteString(strings.NewReplacer("{name}", fmt.Sprint("pod-", i), "{ip}", ip.String()).Replace(line) + "\n")
	}
	return text.String()
}

// endpointSlice lists ready pods for a Service. The ports are a YAML flow sequence.
func endpointSlice(service, ports string, ips []netip.Addr) string {
	return fmt.Sprintf(`
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: %[1]s, labels: {kubernetes.io/service-name: %[1]s}}
addressType: IPv4
ports: %s
endpoints:
%s`, service, ports, forEachPod(ips, "- {addresses: [{ip}], conditions: {ready: true}, targetRef: {kind: Pod, namespace: default, name: {name}}}"))
}
