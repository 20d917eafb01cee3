package cluster

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/test/process"
)

// AddNode adds a ready Node.
func (c *Cluster) AddNode(name string, addr netip.Addr) *corev1.Node {
	c.t.Helper()
	node, err := c.Client.CoreV1().Nodes().Create(context.Background(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Status: corev1.NodeStatus{
			Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: addr.String()}},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}, metav1.CreateOptions{})
	c.check("creating Node "+name, err)
	return node
}

// A PodSpec describes a pod for [Cluster.AddPod]. Only Name is required.
type PodSpec struct {
	Name      string
	Namespace string // "default"
	Labels    map[string]string
	Node      string       // NodeName
	IPs       []netip.Addr // a new IPv4 and a new IPv6 address
	Ports     []uint16     // 8080; the first is named "http"
	Subdomain string       // the headless Service that gives the pod a DNS name
	Unready   bool
	// NoEcho leaves the pod's addresses to the test. Otherwise an [echo.Pod] answers
	// on every address and port.
	NoEcho bool
	// Edit changes the object before it is created.
	Edit func(*corev1.Pod)
}

// A Pod is a running pod, with the defaults of its spec filled in.
type Pod struct {
	PodSpec
	c      *Cluster
	echoes []*echo.Pod
}

// AddPod creates a Pod and reports it running, as a kubelet would.
func (c *Cluster) AddPod(spec PodSpec) *Pod {
	c.t.Helper()
	p := &Pod{PodSpec: spec, c: c}
	p.Namespace, p.Node = cmp.Or(p.Namespace, metav1.NamespaceDefault), cmp.Or(p.Node, NodeName)
	if p.IPs == nil {
		v4, v6 := NextPodIPs()
		p.IPs = []netip.Addr{v4, v6}
	}
	if p.Ports == nil {
		p.Ports = []uint16{8080}
	}
	if !p.NoEcho {
		c.t.Cleanup(p.Crash)
		p.Revive()
	}
	pods := c.Client.CoreV1().Pods(p.Namespace)
	object, err := pods.Create(context.Background(), p.object(), metav1.CreateOptions{})
	c.check("creating Pod "+p.Name, err)
	object.Status.Phase = corev1.PodRunning
	object.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: condition(!p.Unready)}}
	object.Status.PodIP = p.IPs[0].String()
	for _, ip := range p.IPs {
		object.Status.PodIPs = append(object.Status.PodIPs, corev1.PodIP{IP: ip.String()})
	}
	object.ResourceVersion = ""
	_, err = pods.UpdateStatus(context.Background(), object, metav1.UpdateOptions{})
	c.check("setting the status of Pod "+p.Name, err)
	return p
}

// AddPods adds the pods app-from to app-(to-1) in "default" as a StatefulSet would:
// labelled app=app, in the subdomain app.
func (c *Cluster) AddPods(app string, from, to int, ports ...uint16) []*Pod {
	c.t.Helper()
	var pods []*Pod
	for i := from; i < to; i++ {
		pods = append(pods, c.AddPod(PodSpec{
			Name: fmt.Sprintf("%s-%d", app, i), Labels: map[string]string{"app": app}, Subdomain: app, Ports: ports,
		}))
	}
	return pods
}

func (p *Pod) object() *corev1.Pod {
	container := corev1.Container{Name: "app", Image: "echo"}
	for _, port := range p.Ports {
		container.Ports = append(container.Ports, corev1.ContainerPort{ContainerPort: int32(port)})
	}
	if len(container.Ports) > 0 {
		container.Ports[0].Name = "http"
	}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: p.Name, Labels: p.Labels},
		Spec:       corev1.PodSpec{NodeName: p.Node, Containers: []corev1.Container{container}},
	}
	if p.Subdomain != "" {
		pod.Spec.Hostname, pod.Spec.Subdomain = p.Name, p.Subdomain
	}
	if p.Edit != nil {
		p.Edit(pod)
	}
	return pod
}

func condition(ready bool) corev1.ConditionStatus {
	if ready {
		return corev1.ConditionTrue
	}
	return corev1.ConditionFalse
}

// SetReady reports the outcome of the pod's readiness probe.
func (p *Pod) SetReady(ready bool) {
	p.c.t.Helper()
	patch := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Ready","status":%q}]}}`, condition(ready))
	_, err := p.c.Client.CoreV1().Pods(p.Namespace).Patch(context.Background(), p.Name,
		types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	p.c.check("setting the readiness of Pod "+p.Name, err)
}

// Terminate starts the pod's deletion. It goes on serving until [Pod.Remove].
func (p *Pod) Terminate() {
	p.c.t.Helper()
	p.delete(3600)
}

// Remove deletes the pod at once and closes its sockets.
func (p *Pod) Remove() {
	p.c.t.Helper()
	p.delete(0)
	p.Crash()
}

func (p *Pod) delete(graceSeconds int64) {
	p.c.t.Helper()
	err := p.c.Client.CoreV1().Pods(p.Namespace).Delete(context.Background(), p.Name, *metav1.NewDeleteOptions(graceSeconds))
	p.c.check("deleting Pod "+p.Name, err)
}

// Crash closes the pod's sockets and tells the cluster nothing.
func (p *Pod) Crash() {
	for _, e := range p.echoes {
		e.Close()
	}
	p.echoes = nil
}

// Revive opens the sockets of a crashed pod.
func (p *Pod) Revive() {
	p.c.t.Helper()
	for _, ip := range p.IPs {
		e, err := echo.Start(p.Name, ip, p.Ports...)
		p.c.check("listening", err)
		p.echoes = append(p.echoes, e)
	}
}

// WaitForEndpoints waits until a Service's EndpointSlices list this many ready pods.
func (c *Cluster) WaitForEndpoints(namespace, service string, ready int) {
	c.t.Helper()
	process.Eventually(c.t, fmt.Sprintf("%d ready pods in %s/%s", ready, namespace, service), func() bool {
		list, err := c.Client.DiscoveryV1().EndpointSlices(namespace).List(context.Background(),
			metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service})
		if err != nil {
			return false
		}
		pods := sets.New[string]()
		for _, slice := range list.Items {
			for _, e := range slice.Endpoints {
				if e.TargetRef != nil && e.Conditions.Ready != nil && *e.Conditions.Ready {
					pods.Insert(e.TargetRef.Name)
				}
			}
		}
		return pods.Len() == ready
	})
}
