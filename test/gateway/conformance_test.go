//go:build lab

package gateway

import (
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/google/go-cmp/cmp"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	gatewayv1beta1 "sigs.k8s.io/gateway-api/apis/v1beta1"
	"sigs.k8s.io/gateway-api/conformance"
	confv1 "sigs.k8s.io/gateway-api/conformance/apis/v1"
	"sigs.k8s.io/gateway-api/conformance/tests"
	"sigs.k8s.io/gateway-api/conformance/utils/config"
	"sigs.k8s.io/gateway-api/conformance/utils/kubernetes"
	"sigs.k8s.io/gateway-api/conformance/utils/suite"
	"sigs.k8s.io/yaml"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

// gatewayRange gives each Gateway its own address: the suite's all listen on port
// 80 without a hostname, and expect to be told apart.
var gatewayRange = netip.PrefixFrom(cluster.Nth(cluster.ClientRange, 256), 24)

var updateReport = flag.Bool("update-report", false, "write the conformance report in docs again")

var profiles = map[suite.ConformanceProfileName]suite.ConformanceProfile{
	suite.GatewayHTTPConformanceProfileName: suite.GatewayHTTPConformanceProfile,
	suite.GatewayGRPCConformanceProfileName: suite.GatewayGRPCConformanceProfile,
	suite.GatewayTLSConformanceProfileName:  suite.GatewayTLSConformanceProfile,
	suite.GatewayTCPConformanceProfileName:  suite.GatewayTCPConformanceProfile,
	suite.GatewayUDPConformanceProfileName:  suite.GatewayUDPConformanceProfile,
}

// testConformance runs every test of the features that Limpet's GatewayClass claims.
func testConformance(t *testing.T, c *cluster.Cluster) {
	log.SetLogger(logr.Discard())
	process.Check(t, gatewayv1.Install(scheme.Scheme))
	process.Check(t, gatewayv1beta1.Install(scheme.Scheme))
	process.Check(t, apiextensionsv1.AddToScheme(scheme.Scheme))
	api, err := client.New(c.Config, client.Options{})
	process.Check(t, err)

	c.Apply(`{apiVersion: gateway.networking.k8s.io/v1, kind: GatewayClass, metadata: {name: limpet}, spec: {controllerName: limpet.dev/gateway}}`)
	timeouts := config.DefaultTimeoutConfig()
	kubernetes.GWCMustHaveAcceptedConditionTrue(t, api, timeouts, "limpet")

	ip := func(addr netip.Addr) []gatewayv1.GatewaySpecAddress {
		return []gatewayv1.GatewaySpecAddress{{Type: new(gatewayv1.IPAddressType), Value: addr.String()}}
	}
	k, withLogs := newKubelet(t, c), rest.CopyConfig(c.Config)
	withLogs.Wrap(func(api http.RoundTripper) http.RoundTripper { return podLogs{k.logs, api} })
	s, err := suite.NewConformanceTestSuite(suite.ConformanceOptions{
		ConfigurableOptions: suite.ConfigurableOptions{
			GatewayClassName:         "limpet",
			ConformanceProfiles:      slices.Sorted(maps.Keys(profiles)),
			Implementation:           confv1.Implementation{Organization: "limpet.dev", Project: "limpet", Version: "main"},
			Mode:                     "gateway-addresses",
			CleanupTestResources:     true,
			TimeoutConfig:            timeouts,
			UsableNetworkAddresses:   ip(cluster.Nth(gatewayRange, 1)),
			UnusableNetworkAddresses: ip(cluster.Nth(gatewayRange, 1000)),
		},
		Client: api, Clientset: c.Client, RestConfig: withLogs,
		ManifestFS: []fs.FS{&conformance.Manifests},
	})
	process.Check(t, err)

	// Some Pods mount what Setup makes, and one is a test's own, so the kubelet runs beside both.
	start, done := time.Now(), make(chan struct{})
	go func() {
		defer close(done)
		t.Run("tests", func(t *testing.T) {
			s.Setup(t, tests.ConformanceTests)
			process.Check(t, s.Run(t, tests.ConformanceTests))
		})
	}()
	defer func() { <-done }()
	k.runPods(done)
	t.Logf("the suite took %v", time.Since(start).Round(time.Second))
	if !t.Failed() {
		t.Run("report", func(t *testing.T) { checkReport(t, s) })
		t.Run("docs", func(t *testing.T) { checkDocs(t, s) })
	}
}

// checkReport keeps the report in docs equal to this run's, but for its date.
func checkReport(t *testing.T, s *suite.ConformanceTestSuite) {
	report, err := s.Report()
	process.Check(t, err)
	slices.SortFunc(report.ProfileReports, func(a, b confv1.ProfileReport) int { return strings.Compare(a.Name, b.Name) })
	file := filepath.Join(process.Root(t), "docs", "gateway-api-conformance.yaml")
	text, err := yaml.Marshal(report)
	if process.Check(t, err); *updateReport {
		process.Check(t, os.WriteFile(file, text, 0o644))
	}
	kept, err := os.ReadFile(file)
	process.Check(t, err)
	undated := func(text []byte) []string {
		return slices.DeleteFunc(strings.Split(string(text), "\n"), func(line string) bool { return strings.HasPrefix(line, "date: ") })
	}
	if diff := cmp.Diff(undated(kept), undated(text)); diff != "" {
		t.Errorf("the report in docs is out of date; run this test with -update-report (-kept +now):\n%s", diff)
	}
}

// checkDocs keeps the results in the manual equal to this run's.
func checkDocs(t *testing.T, s *suite.ConformanceTestSuite) {
	page, err := os.ReadFile(filepath.Join(process.Root(t), "docs", "gateway-api.md"))
	process.Check(t, err)
	report, err := s.Report()
	process.Check(t, err)
	for _, p := range report.ProfileReports {
		profile := profiles[suite.ConformanceProfileName(p.Name)]
		var notRun []string
		for _, test := range tests.ConformanceTests {
			needs := sets.New(test.Features...)
			if profile.CoreFeatures.Union(profile.ExtendedFeatures).IsSuperset(needs) && !s.SupportedFeatures.IsSuperset(needs) {
				notRun = append(notRun, "`"+test.ShortName+"`")
			}
		}
		wanted := []string{
			fmt.Sprintf("| %s core | %d | %d | %d |", p.Name, p.Core.Passed, p.Core.Failed, p.Core.Skipped),
			fmt.Sprintf("| %s extended | %d | %d | %d |", p.Name, p.Extended.Passed, p.Extended.Failed, int(p.Extended.Skipped)+len(notRun)),
		}
		wanted = append(wanted, notRun...)
		if missing := slices.DeleteFunc(wanted, func(text string) bool { return strings.Contains(string(page), text) }); len(missing) > 0 {
			t.Errorf("docs/gateway-api.md lacks:\n%s", strings.Join(missing, "\n"))
		}
	}
}
