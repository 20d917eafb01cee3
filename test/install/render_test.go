//go:build lab

package install

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"limpet.dev/limpet/test/process"
)

func TestPlainManifestIsTheChart(t *testing.T) {
	kept, err := os.ReadFile(deployPath(t, "limpet.yaml"))
	process.Check(t, err)
	if diff := cmp.Diff(process.Run(t, deployPath(t, "render")), string(kept)); diff != "" {
		t.Errorf("run deploy/render >deploy/limpet.yaml:\n%s", diff)
	}
	for document := range strings.SplitSeq(string(kept), "\n---\n") {
		if strings.Contains(document, "\nkind: Secret\n") && regexp.MustCompile(`(?m)^(data|stringData):`).MatchString(document) {
			t.Error("every user of the plain manifest would share its Secret")
		}
	}
}

func TestBadValues(t *testing.T) {
	for set, want := range map[string]string{
		"image=":                       "image is required",
		"traceEndpoint=collector:4318": "/traceEndpoint",
		"alerts.enabled=true,alerts.without={Nope}": "no alert Nope",
		"replica=3":                                "replica",
		"pins.store=file:/pins":                    "/pins/store",
		"streamPorts={80/sctp}":                    "/streamPorts/0",
		"streamPorts={2000-1000}":                  "must rise",
		"streamPorts={9000-9100}":                  "9090 in streamPorts",
		"proxyProtocol={http}":                     "trustedProxies",
		"singleNamespace=true,agent.enabled=true":  "whole nodes",
		"singleNamespace=true,defaultClass=true":   "cluster-wide",
		"singleNamespace=true,hold.enabled=true":   "a webhook is cluster-wide",
		"valkey.enabled=true,pins.store=valkey://": "set only one",
	} {
		out, err := process.Command(t, "helm", "template", deployPath(t, "chart"), "--set", "image=limpet", "--set", set).CombinedOutput()
		if err == nil || !strings.Contains(string(out), want) {
			t.Errorf("--set %s: %v, want an error with %q:\n%.300s", set, err, want, out)
		}
	}
}

func TestMemoryLimitReachesGo(t *testing.T) {
	for limit, want := range map[string]string{"1Gi": "921MiB", "200Mi": "180MiB", "1.5G": ""} {
		out := process.Run(t, "helm", "template", deployPath(t, "chart"), "--set", "image=limpet,resources.limits.memory="+limit)
		if strings.Contains(out, "GOMEMLIMIT") != (want != "") || !strings.Contains(out, want) {
			t.Errorf("with a limit of %s, GOMEMLIMIT should be %q", limit, want)
		}
	}
}

func render(t *testing.T, args ...string) string {
	t.Helper()
	return process.Run(t, "helm", append([]string{"template", "limpet", deployPath(t, "chart"), "--set", "image=limpet"}, args...)...)
}

func TestRenderingsAreAlike(t *testing.T) {
	if diff := cmp.Diff(render(t), render(t)); diff != "" {
		t.Errorf("two renderings differ:\n%s", diff)
	}
}

// cluster-autoscaler never removes a node that has a pod with any other emptyDir.
func TestNoVolumeHoldsANode(t *testing.T) {
	volumes := regexp.MustCompile(`name: (\w+), emptyDir`)
	found := 0
	for document := range strings.SplitSeq(render(t), "\n---\n") {
		for _, m := range volumes.FindAllStringSubmatch(document, -1) {
			if found++; !strings.Contains(document, "safe-to-evict-local-volumes: "+m[1]) {
				t.Errorf("the volume %s is not marked safe to evict", m[1])
			}
		}
	}
	if found == 0 {
		t.Error("found no emptyDir")
	}
}

func TestWhatValuesRender(t *testing.T) {
	const own, valkey = "--pins=valkey://limpet-valkey.default.svc:6379", "valkey-server"
	const hold, webhook = "kind: StatefulSet", "kind: ValidatingWebhookConfiguration"
	for set, c := range map[string]struct{ has, lacks []string }{
		"replicas=2":                                        {has: []string{own, "noeviction", "memory: 768Mi", "--stream-ports=none", "sleep: {seconds: 45}", "terminationGracePeriodSeconds: 1845", "--grace-period=1795s"}},
		"terminationGracePeriodSeconds=60":                  {has: []string{"terminationGracePeriodSeconds: 105", "--grace-period=55s"}},
		"valkey.enabled=true,pins.store=memory":             {has: []string{own, valkey}},
		"valkey.enabled=false":                              {has: []string{"--pins=memory"}, lacks: []string{valkey, "password"}},
		"pins.store=memory":                                 {has: []string{"--pins=memory", "terminationGracePeriodSeconds: 90"}, lacks: []string{valkey, "password"}},
		"pins.store=valkey://mine:6379":                     {has: []string{"--pins=valkey://mine:6379"}, lacks: []string{valkey, "password"}},
		"valkey.maxMemory=2gb":                              {has: []string{"memory: 3072Mi"}},
		"valkey.resources.requests.memory=128Mi":            {has: []string{"memory: 768Mi"}},
		"valkey.resources.limits.memory=600Mi":              {has: []string{"memory: 600Mi"}, lacks: []string{"768Mi"}},
		"singleNamespace=true":                              {lacks: []string{"riorityClass", hold, webhook}},
		"hold=null":                                         {has: []string{hold, webhook}, lacks: []string{"--cleanup"}}, // kubectl apply would run that Job
		"alerts=null":                                       {lacks: []string{"PrometheusRule", "--trace-endpoint"}},
		"alerts.enabled=true,alerts.without={LimpetPanics}": {has: []string{"LimpetNoReadyPod"}, lacks: []string{"LimpetPanics"}},
		"traceEndpoint=http://c:4318":                       {has: []string{"--trace-endpoint=http://c:4318"}},
		"hold.enabled=false":                                {lacks: []string{hold, webhook}},
		"hold.cleanup=true":                                 {has: []string{hold}, lacks: []string{webhook}},
		"class=second":                                      {lacks: []string{hold, webhook}},
		"class=second,hold.enabled=true":                    {has: []string{hold, webhook}},
		"singleNamespace=true,priorityClassName=p":          {has: []string{`priorityClassName: "p"`}},
		"cookieSecret.name=a,pins.passwordSecret=b":         {lacks: []string{"kind: Job"}},
		"shutdownDelaySeconds=null":                         {has: []string{"sleep: {seconds: 45}"}}, // as with --reuse-values
		"service.type=LoadBalancer":                         {has: []string{"minReadySeconds: 45"}},
	} {
		out := render(t, "--set", set)
		for _, text := range slices.Concat(c.has, c.lacks) {
			if want := slices.Contains(c.has, text); strings.Contains(out, text) != want {
				t.Errorf("with %s, the rendering has %q: %v", set, text, !want)
			}
		}
	}
}
