//go:build lab

package install

import (
	"os"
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
	if strings.Contains(string(kept), "kind: Secret") {
		t.Error("every user of the plain manifest would share its Secret")
	}
}

func TestBadValues(t *testing.T) {
	for set, want := range map[string]string{
		"image=":                                   "image is required",
		"replica=3":                                "replica",
		"pins.store=file:/pins":                    "/pins/store",
		"streamPorts={80/sctp}":                    "/streamPorts/0",
		"streamPorts={2000-1000}":                  "must rise",
		"streamPorts={9000-9100}":                  "9090 in streamPorts",
		"proxyProtocol={http}":                     "trustedProxies",
		"singleNamespace=true,agent.enabled=true":  "whole nodes",
		"singleNamespace=true,defaultClass=true":   "cluster-wide",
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
