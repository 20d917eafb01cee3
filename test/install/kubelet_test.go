//go:build lab

package install

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
	"limpet.dev/limpet/test/tools"
)

// A workload is one of the chart's pods, run without a container engine but with its
// own arguments, environment, Secrets, account, user, capabilities and read-only root.
// It shares the test's network, so only one of a kind can run at a time.
type workload struct {
	*process.Process
	pod  *cluster.Pod
	spec corev1.PodSpec
}

// confine takes the directory that becomes /run, the program, then setpriv's arguments.
const confine = `set -e
run=$1 program=$2; shift 2
mount --bind "$program" "$run/image/bin/program"
lib=$(dirname "$program")/../lib
[ ! -d "$lib" ] || mount --bind "$lib" "$run/image/lib"
mount --rbind "$run" /run
mount --bind /run/hosts /etc/hosts
for dir in $(find /run -xdev -name .emptydir -printf '%h '); do mount -t tmpfs tmpfs $dir; done
for dir in / /run /tmp; do ! mountpoint -q $dir || mount -o remount,bind,ro $dir; done
cd /
exec setpriv --clear-groups --no-new-privs --pdeathsig=keep "$@"`

func runDeployment(t *testing.T, c *cluster.Cluster, namespace, name string) workload {
	t.Helper()
	deployment, err := c.Client.AppsV1().Deployments(namespace).Get(t.Context(), name, metav1.GetOptions{})
	process.Check(t, err)
	return runPod(t, c, namespace, name, deployment.Spec.Template)
}

func runDaemonSet(t *testing.T, c *cluster.Cluster, namespace, name string) workload {
	t.Helper()
	set, err := c.Client.AppsV1().DaemonSets(namespace).Get(t.Context(), name, metav1.GetOptions{})
	process.Check(t, err)
	return runPod(t, c, namespace, name, set.Spec.Template)
}

func runStatefulSet(t *testing.T, c *cluster.Cluster, namespace, name string) workload {
	t.Helper()
	set, err := c.Client.AppsV1().StatefulSets(namespace).Get(t.Context(), name, metav1.GetOptions{})
	process.Check(t, err)
	return runPod(t, c, namespace, name, set.Spec.Template)
}

func runPod(t *testing.T, c *cluster.Cluster, namespace, name string, template corev1.PodTemplateSpec) workload {
	t.Helper()
	c = c.For(t)
	spec, container := template.Spec, template.Spec.Containers[0]
	ip, _ := cluster.NextPodIPs()
	if spec.HostNetwork {
		ip = cluster.NodeIP
	}
	w := workload{spec: spec, pod: c.AddPod(cluster.PodSpec{
		Name: fmt.Sprint(name, "-", cluster.FreePort()), Namespace: namespace, Labels: template.Labels,
		IPs: []netip.Addr{ip}, NoEcho: true, Unready: true,
		Edit: func(pod *corev1.Pod) { pod.Spec, pod.Spec.NodeName = spec, cluster.NodeName },
	})}
	for _, sysctl := range spec.SecurityContext.Sysctls {
		process.Check(t, os.WriteFile("/proc/sys/"+strings.ReplaceAll(sysctl.Name, ".", "/"), []byte(sysctl.Value), 0))
	}

	program := process.Limpet(t)
	if len(container.Command) > 0 {
		program = tools.Path(t, container.Command[0])
	}
	program, err := filepath.EvalSymlinks(program)
	process.Check(t, err)
	security, capabilities := container.SecurityContext, "-all"
	for _, capability := range security.Capabilities.Add {
		capabilities += ",+" + strings.ToLower(string(capability))
	}
	cmd := process.Command(t, "unshare", "--mount", "sh", "-c", confine, "sh", writeVolumes(t, c, namespace, spec), program,
		fmt.Sprint("--reuid=", *security.RunAsUser), fmt.Sprint("--regid=", *security.RunAsGroup), "--bounding-set="+capabilities,
		"/run/image/bin/program")
	server, err := url.Parse(c.Config.Host)
	process.Check(t, err)
	cmd.Env = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/", "KUBERNETES_SERVICE_HOST=" + server.Hostname(), "KUBERNETES_SERVICE_PORT=" + server.Port()}
	var variables []string
	for _, env := range container.Env {
		value := valueOf(t, c, namespace, env)
		cmd.Env, variables = append(cmd.Env, env.Name+"="+value), append(variables, "$("+env.Name+")", value)
	}
	for _, arg := range container.Args {
		cmd.Args = append(cmd.Args, strings.NewReplacer(variables...).Replace(arg))
	}
	w.Process = process.StartCmd(t, cmd)

	w.probe(t, container, container.ReadinessProbe)
	w.probe(t, container, container.LivenessProbe)
	w.pod.SetReady(true)
	return w
}

// runJobs stands in for the Job controller: it runs each Job's pod to its end, once.
func runJobs(t *testing.T, c *cluster.Cluster, namespace string) {
	t.Helper()
	api := c.Client.BatchV1().Jobs(namespace)
	jobs, err := api.List(t.Context(), metav1.ListOptions{})
	process.Check(t, err)
	for _, job := range jobs.Items {
		if job.Status.Succeeded > 0 || job.DeletionTimestamp != nil {
			continue
		}
		process.Eventually(t, "the Job to succeed", func() bool { // its rights take a moment
			w := runPod(t, c, namespace, job.Name, job.Spec.Template)
			defer w.pod.Remove()
			return w.Wait() == 0
		})
		now := metav1.Now()
		job.Status = batchv1.JobStatus{Succeeded: 1, StartTime: &now, CompletionTime: &now, Conditions: []batchv1.JobCondition{
			{Type: batchv1.JobSuccessCriteriaMet, Status: corev1.ConditionTrue}, {Type: batchv1.JobComplete, Status: corev1.ConditionTrue},
		}}
		_, err = api.UpdateStatus(t.Context(), &job, metav1.UpdateOptions{})
		process.Check(t, err)
	}
}

// terminate deletes the pod as a kubelet does: the preStop sleep, then SIGTERM, with readiness
// probed throughout. Meanwhile it calls back often, with the time since the deletion.
func (w workload) terminate(t *testing.T, meanwhile func(since time.Duration)) {
	t.Helper()
	container := w.spec.Containers[0]
	probe, sleep := container.ReadinessProbe, time.Duration(0)
	if container.Lifecycle != nil {
		sleep = time.Duration(container.Lifecycle.PreStop.Sleep.Seconds) * time.Second
	}
	w.pod.Terminate()
	deleted, probed, failures := time.Now(), time.Now(), int32(0)
	signal := sync.OnceFunc(func() { w.Signal(syscall.SIGTERM) })
	process.Eventually(t, "the pod to end", func() bool {
		if time.Since(deleted) >= sleep {
			signal()
		}
		if time.Since(probed) >= time.Duration(probe.PeriodSeconds)*time.Second {
			if probed = time.Now(); get("http://"+w.addr(9090)+probe.HTTPGet.Path, "", nil).status == http.StatusOK {
				failures = 0
			} else if failures++; failures == probe.FailureThreshold {
				w.pod.SetReady(false)
			}
		}
		meanwhile(time.Since(deleted))
		return w.Exited()
	})
	w.stop(t)
}

// writeVolumes returns the pod's /run.
func writeVolumes(t *testing.T, c *cluster.Cluster, namespace string, spec corev1.PodSpec) string {
	t.Helper()
	run := filepath.Join(t.TempDir(), "run")
	write := func(path string, data []byte) {
		path = filepath.Join(run, path)
		process.Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		process.Check(t, os.WriteFile(path, data, 0o644))
	}
	write("image/bin/program", nil)
	write("image/lib/.keep", nil)
	if spec.ServiceAccountName != "" {
		account := c.As(namespace, spec.ServiceAccountName)
		write("secrets/kubernetes.io/serviceaccount/token", []byte(account.BearerToken))
		write("secrets/kubernetes.io/serviceaccount/ca.crt", account.CAData)
		write("secrets/kubernetes.io/serviceaccount/namespace", []byte(namespace))
	}
	services, err := c.Client.CoreV1().Services(namespace).List(t.Context(), metav1.ListOptions{})
	process.Check(t, err)
	hosts := "127.0.0.1 localhost"
	for _, service := range services.Items {
		hosts += " " + service.Name + "." + namespace + ".svc"
	}
	write("hosts", []byte(hosts+"\n"))
	for i, mount := range spec.Containers[0].VolumeMounts {
		dir, ok := strings.CutPrefix(mount.MountPath, "/run/")
		if volume := spec.Volumes[i]; !ok || volume.Name != mount.Name {
			t.Fatalf("this test mounts volumes only in order, and under /run: %+v", mount)
		} else if volume.EmptyDir != nil {
			write(filepath.Join(dir, ".emptydir"), nil)
			continue
		}
		for key, data := range secretData(t, c, namespace, spec.Volumes[i].Secret.SecretName) {
			write(filepath.Join(dir, key), data)
		}
	}
	return run
}

func secretData(t *testing.T, c *cluster.Cluster, namespace, name string) map[string][]byte {
	t.Helper()
	secret, err := c.Client.CoreV1().Secrets(namespace).Get(t.Context(), name, metav1.GetOptions{})
	process.Check(t, err)
	return secret.Data
}

func valueOf(t *testing.T, c *cluster.Cluster, namespace string, env corev1.EnvVar) string {
	t.Helper()
	switch from := env.ValueFrom; {
	case from == nil:
		return env.Value
	case from.SecretKeyRef != nil:
		return string(secretData(t, c, namespace, from.SecretKeyRef.Name)[from.SecretKeyRef.Key])
	default:
		return map[string]string{
			"spec.nodeName": cluster.NodeName, "status.hostIP": cluster.NodeIP.String(),
			"status.hostIPs": cluster.NodeIP.String() + "," + cluster.NodeIP6.String(),
		}[from.FieldRef.FieldPath]
	}
}

func (w workload) addr(port int32) string {
	return netip.AddrPortFrom(w.pod.IPs[0], uint16(port)).String()
}

func (w workload) probe(t *testing.T, container corev1.Container, probe *corev1.Probe) {
	t.Helper()
	named := map[string]string{}
	for _, port := range container.Ports {
		named[port.Name] = w.addr(port.ContainerPort)
	}
	switch {
	case probe == nil:
	case probe.TCPSocket != nil:
		w.WaitForPort(named[probe.TCPSocket.Port.StrVal])
	default:
		process.Eventually(t, probe.HTTPGet.Path, func() bool {
			if w.Exited() {
				t.Fatalf("%s ended", w.pod.Name)
			}
			return get("http://"+named[probe.HTTPGet.Port.StrVal]+probe.HTTPGet.Path, "", nil).status == http.StatusOK
		})
	}
}

// stop ends the pod, which must never have been refused a right or a write.
func (w workload) stop(t *testing.T) {
	t.Helper()
	w.Kill()
	w.pod.Remove()
	for line := range strings.Lines(w.Output()) {
		for _, refusal := range []string{"no right to", "forbidden", "read-only file system", "permission denied", "not permitted"} {
			if strings.Contains(line, refusal) {
				t.Errorf("%s was refused something: %s", w.pod.Name, line)
				break
			}
		}
	}
}
