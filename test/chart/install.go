// Package chart runs the gateway and its Valkey as the chart renders them, for lab tests.
package chart

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

const password = "lab-password"

// An Install is the chart as it renders by default, behind a proxy that it trusts.
// No kubelet runs, so processes stand in for its pods, with the pods' own arguments
// and account. Only addresses and the paths of volumes are changed.
type Install struct {
	Gateway appsv1.Deployment
	Store   *Store
	// Flags are added to those of each replica that starts.
	Flags []string

	t                   process.T
	cluster             *cluster.Cluster
	namespace           string
	volumes, kubeconfig string
	started             int
}

// New installs into a new namespace, and starts no replica. Each value is one for helm's --set.
func New(t process.T, c *cluster.Cluster, namespace string, values ...string) *Install {
	in := &Install{t: t, cluster: c, namespace: namespace, volumes: t.TempDir()}
	c.AddNamespace(namespace)
	values = append([]string{"image=limpet", fmt.Sprintf("trustedProxies={%s}", cluster.PodRange)}, values...)
	rendered := process.Run(t, "helm", "template", "limpet", filepath.Join(process.Root(t), "deploy", "chart"),
		"--namespace", namespace, "--set", strings.Join(values, ","))
	for document := range strings.SplitSeq(rendered, "\n---\n") {
		var object appsv1.Deployment
		_ = yaml.Unmarshal([]byte(document), &object) // of another kind, only the kind is read
		switch {
		case object.Kind == "Deployment" && object.Name == "limpet":
			in.Gateway = object
		case object.Kind == "Deployment" && object.Name == "limpet-valkey":
			in.Store = startStore(t, object.Spec.Template.Spec.Containers[0].Args)
		case slices.Contains([]string{"ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding", "ConfigMap", "Service"}, object.Kind):
			c.Apply(document)
		}
	}
	if in.Store == nil {
		t.Fatalf("the chart runs no Valkey by default")
	}
	for path, text := range map[string]string{"cookie/secret": strings.Repeat("lab secret ", 6), "pins/password": password, "bodies/.keep": ""} {
		path = filepath.Join(in.volumes, path)
		process.Check(t, os.MkdirAll(filepath.Dir(path), 0o700))
		process.Check(t, os.WriteFile(path, []byte(text), 0o600))
	}
	in.kubeconfig = c.WriteKubeconfig(c.As(namespace, in.Gateway.Spec.Template.Spec.ServiceAccountName))
	return in
}

// A Replica is one pod of the gateway.
type Replica struct {
	*process.Process
	Pod               *cluster.Pod
	Name, HTTP, Admin string
}

// StartReplica returns once the replica is ready.
func (in *Install) StartReplica() *Replica {
	template := in.Gateway.Spec.Template
	container := template.Spec.Containers[0]
	ip, _ := cluster.NextPodIPs()
	r := &Replica{Name: fmt.Sprint("limpet-", in.started)}
	in.started++
	r.Pod = in.cluster.AddPod(cluster.PodSpec{
		Name: r.Name, Namespace: in.namespace, Labels: template.Labels, IPs: []netip.Addr{ip}, Unready: true, NoEcho: true,
		Edit: func(pod *corev1.Pod) { pod.Spec.Containers[0].Ports = container.Ports },
	})
	local := strings.NewReplacer("=:", "="+ip.String()+":", "/run/limpet", in.volumes, "limpet-valkey."+in.namespace+".svc:6379", in.Store.addr)
	var args []string
	for _, arg := range container.Args {
		args = append(args, local.Replace(arg))
	}
	r.Process = process.Start(in.t, process.Limpet(in.t), slices.Concat(args, []string{"--kubeconfig", in.kubeconfig, "--control=off", "--stream-bind", ip.String()}, in.Flags)...)
	in.t.Cleanup(r.Kill) // an orderly end would wait for the clients
	r.HTTP, r.Admin = r.Listening("http"), r.Listening("admin")
	r.Pod.SetReady(true)
	return r
}

// Reports says whether the replica's metrics have a line.
func (r *Replica) Reports(line string) bool { return strings.Contains(r.Metrics(), "\n"+line+"\n") }

// Metrics returns the replica's metrics, or nothing if it does not answer.
func (r *Replica) Metrics() string {
	response, err := http.Get("http://" + r.Admin + "/metrics")
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return string(text)
}
