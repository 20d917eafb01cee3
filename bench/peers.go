//go:build linux

package main

import (
	"crypto/rand"
	"embed"
	"fmt"
	"net/netip"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"text/template"

	"limpet.dev/limpet/bench/rig"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
	"limpet.dev/limpet/test/valkey"
)

// chartMemory is the chart's GOMEMLIMIT.
const chartMemory = "GOMEMLIMIT=921MiB"

// limpetCommand is `limpet serve` with the chart's settings, on manifests, and with only the
// doors that flags open. Unless they name a store, it gets a Valkey of its own.
func limpetCommand(b *rig.B, manifests string, flags ...string) *exec.Cmd {
	if !slices.ContainsFunc(flags, func(flag string) bool { return strings.HasPrefix(flag, "--pins=") }) {
		_, store := startValkey(b)
		flags = slices.Concat(flags, store)
	}
	cmd := process.Command(b, process.Limpet(b), slices.Concat([]string{
		"serve", "-f", b.File("manifests.yaml", manifests), "--state-dir", b.TempDir(),
		"--http=off", "--https=off", "--admin=127.0.0.1:0", "--control=127.0.0.1:0", "--access-log=off",
	}, flags)...)
	cmd.Env = append(cmd.Env, chartMemory)
	return cmd
}

func startLimpet(b *rig.B, manifests string, flags ...string) *rig.Proxy {
	return startLimpetCmd(b, limpetCommand(b, manifests, flags...))
}

func startLimpetCmd(b *rig.B, cmd *exec.Cmd) *rig.Proxy {
	p := b.StartProxyCmd(cmd)
	p.WaitFor(`msg=ready`)
	return p
}

// startValkey runs Valkey with the chart's settings, and returns the flags that make Limpet use it.
func startValkey(b *rig.B) (server *valkey.Server, flags []string) {
	b.Version("Valkey", "valkey-server", "--version")
	password := rand.Text()
	server = valkey.Start(b, "--requirepass", password, "--appendonly", "yes", "--maxmemory", "512mb", "--maxmemory-policy", "noeviction")
	return server, []string{"--pins=valkey://" + server.Addr, "--pins-password-file=" + b.File("password", password)}
}

//go:embed peers
var peerFiles embed.FS

// peerConfig fills in a file of the folder peers.
func peerConfig[T any](b *rig.B, name string, data T) string {
	t, err := template.ParseFS(peerFiles, "peers/"+name)
	b.Check(err)
	var text strings.Builder
	b.Check(t.Execute(&text, data))
	return text.String()
}

// peerCommand runs the benchmarks' own build of haproxy or nginx.
func peerCommand(b *rig.B, label, program string, args ...string) *exec.Cmd {
	b.Version(label, program+"-bench", "-v")
	cmd := process.Command(b, program+"-bench", args...)
	cmd.Env = append(cmd.Env, "OPENSSL_CONF="+b.File("openssl.cnf", peerConfig(b, "openssl.cnf", "")))
	return cmd
}

func startHAProxy(b *rig.B, config string) *rig.Proxy {
	return b.StartProxyCmd(peerCommand(b, "HAProxy", "haproxy", "-db", "-f", b.File("haproxy.cfg", config)))
}

func nginxWith(b *rig.B, config string) *exec.Cmd {
	path := b.File("nginx.conf", config)
	return peerCommand(b, "nginx", "nginx", "-p", filepath.Dir(path), "-c", path, "-e", "stderr")
}

// nginxCommand runs nginx as a single worker, given its http block.
func nginxCommand(b *rig.B, block string) *exec.Cmd {
	return nginxWith(b, "user root; daemon off; master_process off; pid nginx.pid; error_log stderr warn;\nevents { worker_connections 20000; }\n"+block)
}

// nginxBasics keeps connections open, and nginx's files in its own directory.
const nginxBasics = `
access_log off;
keepalive_requests 1000000000;
keepalive_timeout 10m;
client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; scgi_temp_path tmp; uwsgi_temp_path tmp;
`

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
