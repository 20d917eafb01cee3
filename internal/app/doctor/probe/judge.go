package probe

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"limpet.dev/limpet/internal/display"
	"limpet.dev/limpet/internal/model/finding"
)

// The codes of this package's findings.
const (
	CodeNoAffinity     finding.Code = "url-no-affinity"
	CodeCookieDropped  finding.Code = "url-cookie-dropped"
	CodeCookieReplaced finding.Code = "url-cookie-replaced"
	CodeCookieIgnored  finding.Code = "url-cookie-ignored"
	CodeKeyIgnored     finding.Code = "url-key-ignored"
	CodePodsChanged    finding.Code = "url-pods-changed"
	CodeOnePod         finding.Code = "url-one-pod"
	CodeUneven         finding.Code = "url-uneven"
	CodeFailures       finding.Code = "url-requests-failed"
)

// A Result says whether sessions stuck, and how they spread.
type Result struct {
	// Marker says what told the pods apart.
	Marker string `json:"marker"`
	// Of Sessions, Stuck had several answers and all from one pod, and Moved had more than one pod.
	Sessions int `json:"sessions"`
	Stuck    int `json:"stuck"`
	Moved    int `json:"moved"`
	// Of Requests, Failed had no answer that named a pod.
	Requests int               `json:"requests"`
	Failed   int               `json:"failed"`
	Pods     []Pod             `json:"pods"`
	Findings []finding.Finding `json:"findings"`
}

// A Pod has the sessions that started on it, and the requests that it answered.
type Pod struct {
	Name     string `json:"name"`
	Sessions int    `json:"sessions"`
	Requests int    `json:"requests"`
}

func (t *test) judge(sessions []*session) (*Result, error) {
	r := &Result{Marker: t.marker.String(), Sessions: t.Sessions, Requests: t.Sessions * t.Requests, Findings: []finding.Finding{}}
	pods := map[string]Pod{}
	var moved []*session
	var failure error
	for _, s := range sessions {
		if r.Failed += len(s.failures); len(s.failures) > 0 {
			failure = s.failures[0]
		}
		for i, name := range s.pods {
			pod := pods[name]
			if pod.Requests++; i == 0 {
				pod.Sessions++
			}
			pods[name] = pod
		}
		if s.moves() > 0 {
			moved = append(moved, s)
		} else if len(s.pods) > 1 {
			r.Stuck++
		}
	}
	for name, pod := range pods {
		pod.Name = name
		r.Pods = append(r.Pods, pod)
	}
	slices.SortFunc(r.Pods, func(a, b Pod) int { return cmp.Compare(a.Name, b.Name) })

	switch r.Moved = len(moved); {
	case r.Stuck+r.Moved == 0:
		return nil, fmt.Errorf("%d of %d requests failed: %w", r.Failed, r.Requests, failure)
	case len(pods) > 20 && len(pods) > (r.Requests-r.Failed)*9/10:
		return nil, fmt.Errorf("%s differs in nearly every response, so it does not name a pod; give --pod-header or --pod-pattern", t.marker)
	case r.Moved > 0:
		t.explain(r, moved)
	default:
		t.checkSpread(r)
	}
	if r.Failed > 0 {
		r.add(finding.Error, CodeFailures, fmt.Sprintf("%d of %d requests failed, such as with: %v", r.Failed, r.Requests, failure),
			"check the pods' logs and readiness probes, and any rate limit on the way")
	}
	return r, nil
}

func (r *Result) add(severity finding.Severity, code finding.Code, cause, fix string) {
	r.Findings = append(r.Findings, finding.Finding{Code: code, Severity: severity, Cause: cause, Fix: fix})
}

func (s *session) moves() int { return max(len(slices.Compact(slices.Clone(s.pods)))-1, 0) }

// explain gives the likeliest cause of the moves.
func (t *test) explain(r *Result, moved []*session) {
	var sent, replaced []string
	var refused []refusal
	once := true
	for _, s := range moved {
		once = once && s.moves() == 1
		sent, replaced, refused = append(sent, s.sent...), append(replaced, s.replaced...), append(refused, s.refused...)
	}
	names := func(all []string) string {
		return strings.Join(slices.Compact(slices.Sorted(slices.Values(all))), ", ")
	}
	const ask = "run limpet doctor on the manifests or the cluster"

	switch {
	case once && t.Requests >= 5 && r.Stuck > 0:
		r.add(finding.Warning, CodePodsChanged, fmt.Sprintf("%d sessions moved once and then stayed, as when pods come or go during the test", r.Moved),
			"test again while the pods are steady; if a scale-up moved them, the balancer hashes and remembers nothing, which Limpet's pins cure")
	case t.keyed:
		r.add(finding.Error, CodeKeyIgnored, "requests with the same key went to different pods: the balancer does not go by it, or its replicas disagree",
			"check that the key's name is the one configured, as in limpet.dev/affinity: header:NAME; "+ask)
	case len(replaced) > 0:
		r.add(finding.Error, CodeCookieReplaced,
			fmt.Sprintf("the cookie %s went back, but was replaced as the pod changed: the balancer's replicas do not accept each other's, or it is the application's own and nothing sticks by it", names(replaced)),
			"give all replicas one secret, in Limpet with --cookie-secret-file; for the application's cookie use limpet.dev/affinity: learn-cookie:NAME")
	case len(refused) > 0:
		r.add(finding.Error, CodeCookieDropped, fmt.Sprintf("browsers do not send the cookie %s back: %s", refused[0].name, refused[0].cause), refused[0].fix)
	case slices.ContainsFunc(sent, func(name string) bool { return name == "GCLB" || name == "GCILB" }):
		r.add(finding.Error, CodeCookieIgnored, "Google's cookie went back and was accepted, but the pod changed: it holds a node, and kube-proxy there picks any pod",
			`annotate the Service with cloud.google.com/neg: '{"ingress": true}', or put Limpet behind the load balancer`)
	case len(sent) > 0:
		r.add(finding.Error, CodeCookieIgnored,
			fmt.Sprintf("the cookie %s went back and was accepted, but the pod changed: it is the application's own, or it holds a node or a cluster IP and not a pod", names(sent)),
			"have the balancer send straight to pods and issue its own cookie, in Limpet with limpet.dev/affinity: cookie; "+ask)
	default:
		r.add(finding.Error, CodeNoAffinity, "no cookie was set, and requests from one address went to different pods: affinity is off, or does not reach this path",
			"turn on cookie affinity, in Limpet with limpet.dev/affinity: cookie; to test a header or parameter, put "+Placeholder+" in -H or the URL; "+ask)
	}
}

func (t *test) checkSpread(r *Result) {
	if len(r.Pods) == 1 {
		r.add(finding.Warning, CodeOnePod,
			fmt.Sprintf("every session went to %s, which proves little: there is one pod, or affinity goes by this machine's address, or a cache answers, or %s does not name a pod", r.Pods[0].Name, t.marker),
			"with affinity by client address this is right; else scale to two pods or more and test again")
		return
	}
	// Five standard deviations, which chance does not reach.
	n, share := float64(r.Sessions), 1/float64(len(r.Pods))
	if busiest := slices.MaxFunc(r.Pods, func(a, b Pod) int { return cmp.Compare(a.Sessions, b.Sessions) }); float64(busiest.Sessions) > n*share+5*math.Sqrt(n*share*(1-share))+2 {
		r.add(finding.Warning, CodeUneven, fmt.Sprintf("%s got %d of %d sessions, where an even share is %.0f", busiest.Name, busiest.Sessions, r.Sessions, n*share),
			"check for weights, a canary, or externalTrafficPolicy: Local with more pods on one node than on another")
	}
}

// WriteSpread writes the counts for people.
func (r *Result) WriteSpread(w io.Writer) error {
	rows := [][]string{{"POD", "SESSIONS", "REQUESTS"}}
	for _, pod := range r.Pods {
		rows = append(rows, []string{pod.Name, strconv.Itoa(pod.Sessions), strconv.Itoa(pod.Requests)})
	}
	_, err := fmt.Fprintf(w, "%d of %d sessions stuck and %d moved; pods told apart by %s.\n\n%s\n", r.Stuck, r.Sessions, r.Moved, r.Marker, display.Table(rows, 2))
	return err
}
