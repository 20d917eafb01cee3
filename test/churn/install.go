package churn

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

const password = "churn-test-password"

// An install is the chart as it renders by default, behind a proxy that it trusts.
// No kubelet runs, so processes stand in for its pods, with the pods' own arguments
// and account. Only addresses and the paths of volumes are changed.
type install struct {
	t         process.T
	cluster   *cluster.Cluster
	namespace string
	flags     []string

	gateway             appsv1.Deployment
	store               *store
	volumes, kubeconfig string
	started             int
}

func newInstall(t process.T, c *cluster.Cluster, namespace string, flags []string) *install {
	in := &install{t: t, cluster: c, namespace: namespace, flags: flags, volumes: t.TempDir()}
	c.AddNamespace(namespace)
	rendered := process.Run(t, "helm", "template", "limpet", filepath.Join(process.Root(t), "deploy", "chart"), "--namespace", namespace,
		"--set", "image=limpet", "--set", fmt.Sprintf("trustedProxies={%s}", cluster.PodRange))
	for document := range strings.SplitSeq(rendered, "\n---\n") {
		var object appsv1.Deployment
		_ = yaml.Unmarshal([]byte(document), &object) // of another kind, only the kind is read
		switch {
		case object.Kind == "Deployment" && object.Name == "limpet":
			in.gateway = object
		case object.Kind == "Deployment" && object.Name == "limpet-valkey":
			in.store = startStore(t, object.Spec.Template.Spec.Containers[0].Args)
		case slices.Contains([]string{"ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding", "ConfigMap", "Service"}, object.Kind):
			c.Apply(document)
		}
	}
	if in.store == nil {
		t.Fatalf("the chart runs no Valkey by default")
	}
	for path, text := range map[string]string{"cookie/secret": strings.Repeat("churn test secret ", 4), "pins/password": password, "bodies/.keep": ""} {
		path = filepath.Join(in.volumes, path)
		process.Check(t, os.MkdirAll(filepath.Dir(path), 0o700))
		process.Check(t, os.WriteFile(path, []byte(text), 0o600))
	}
	in.kubeconfig = c.WriteKubeconfig(c.As(namespace, in.gateway.Spec.Template.Spec.ServiceAccountName))
	return in
}

// A replica is one pod of the gateway.
type replica struct {
	*process.Process
	pod               *cluster.Pod
	name, addr, admin string
}

// startReplica returns once the replica is ready.
func (in *install) startReplica() *replica {
	template := in.gateway.Spec.Template
	container := template.Spec.Containers[0]
	ip, _ := cluster.NextPodIPs()
	r := &replica{name: fmt.Sprint("limpet-", in.started)}
	in.started++
	r.pod = in.cluster.AddPod(cluster.PodSpec{
		Name: r.name, Namespace: in.namespace, Labels: template.Labels, IPs: []netip.Addr{ip}, Unready: true, NoEcho: true,
		Edit: func(pod *corev1.Pod) { pod.Spec.Containers[0].Ports = container.Ports },
	})
	local := strings.NewReplacer("=:", "="+ip.String()+":", "/run/limpet", in.volumes, "limpet-valkey."+in.namespace+".svc:6379", in.store.addr)
	var args []string
	for _, arg := range container.Args {
		args = append(args, local.Replace(arg))
	}
	r.Process = process.Start(in.t, process.Limpet(in.t), slices.Concat(args, []string{"--kubeconfig", in.kubeconfig, "--control=off"}, in.flags)...)
	in.t.Cleanup(r.Kill) // an orderly end would wait for the clients
	r.addr, r.admin = r.Listening("http"), r.Listening("admin")
	r.pod.SetReady(true)
	return r
}

func (r *replica) sight() sight {
	now := time.Now()
	return sight{since: now, start: now, replica: r.name}
}

func (r *replica) reports(line string) bool {
	response, err := http.Get("http://" + r.admin + "/metrics")
	if err != nil {
		return false
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return strings.Contains(string(text), "\n"+line+"\n")
}
