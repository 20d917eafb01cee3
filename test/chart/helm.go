package chart

import (
	"context"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

// Namespace is where [Helm] installs.
const Namespace = "limpet"

// Helm installs or upgrades the release "limpet", in a cluster that has [Nodes], and waits for
// its hooks. Each value is one for --set. The pods run with their own arguments, Secrets and account.
func Helm(t process.T, c *cluster.Cluster, values ...string) {
	t.Helper()
	helm(t, c, "upgrade", "--install", "--create-namespace", "limpet", filepath.Join(process.Root(t), "deploy", "chart"),
		"--set", strings.Join(append(values, "image=limpet"), ","))
}

// Uninstall undoes [Helm].
func Uninstall(t process.T, c *cluster.Cluster) {
	t.Helper()
	helm(t, c, "uninstall", "limpet")
}

func helm(t process.T, c *cluster.Cluster, args ...string) {
	t.Helper()
	cmd := process.Command(t, "helm", append(args, "--kubeconfig", c.Kubeconfig, "--namespace", Namespace)...)
	cmd.Env = append(cmd.Env, "HOME="+t.TempDir())
	process.RunCmd(t, cmd)
}

// startChartPod changes only addresses and the paths of volumes. Valkey listens on loopback.
func (n *Nodes) startChartPod(pod *corev1.Pod, ip netip.Addr) (*process.Process, bool) {
	container, dir := pod.Spec.Containers[0], n.t.TempDir()
	local := []string{"=:", "=" + ip.String() + ":", "/run/", dir + "/", "limpet-valkey." + pod.Namespace + ".svc", "127.0.0.1"}
	secret := func(name string) map[string][]byte {
		s, err := n.c.Client.CoreV1().Secrets(pod.Namespace).Get(context.Background(), name, metav1.GetOptions{})
		process.Check(n.t, err)
		return s.Data
	}
	for _, env := range container.Env {
		if env.ValueFrom != nil {
			from := env.ValueFrom.SecretKeyRef
			local = append(local, "$("+env.Name+")", string(secret(from.Name)[from.Key]))
		}
	}
	for i, mount := range container.VolumeMounts { // the chart lists them in the order of the volumes
		path := filepath.Join(dir, strings.TrimPrefix(mount.MountPath, "/run/"))
		process.Check(n.t, os.MkdirAll(path, 0o700))
		if from := pod.Spec.Volumes[i].Secret; from != nil {
			for key, data := range secret(from.SecretName) {
				process.Check(n.t, os.WriteFile(filepath.Join(path, key), data, 0o600))
			}
		}
	}
	var args []string
	for _, arg := range container.Args {
		args = append(args, strings.NewReplacer(local...).Replace(arg))
	}
	if len(container.Command) > 0 {
		p := process.Start(n.t, container.Command[0], args...)
		p.WaitFor(`Ready to accept connections`)
		return p, true
	}
	args = append(args, "--kubeconfig", n.c.WriteKubeconfig(n.c.As(pod.Namespace, pod.Spec.ServiceAccountName)))
	if args[0] == "serve" {
		args = append(args, "--control="+ip.String()+":9091")
	}
	p := process.Start(n.t, process.Limpet(n.t), args...)
	if container.ReadinessProbe != nil {
		p.WaitFor(`msg=ready`)
	}
	return p, true
}
