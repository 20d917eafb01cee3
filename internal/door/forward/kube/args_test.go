package kube

import (
	"fmt"
	"strings"
	"testing"
)

func TestParseArgs(t *testing.T) {
	for args, want := range map[string]string{
		"web 80":                          "pod/web 80",
		"7up 80":                          "pod/7up 80",
		"svc/web":                         "service/web",
		"Deployments.v1.apps/a.b :http":   "deployment/a.b 0:http",
		"sts/db 1:080 http po/x 0:9/TCP":  "statefulset/db 1:80 http pod/x 0:9",
		"kubectl port-forward rc/web 1:2": "replicationcontroller/web 1:2",

		"":                     "name what to forward",
		"8080:80 svc/web":      `"8080:80" is a port; name what to forward first`,
		"servce/web":           "did you mean service/?",
		"ingress/web":          "those are service, deployment, statefulset, pod",
		"service.knative/web":  "names no type that has pods",
		"svc/":                 "is not a service's name",
		"svc/prod/web":         "a namespace goes in -n",
		"svc/web 53/udp":       "Kubernetes forwards only TCP",
		"svc/web 65536":        "not a number from 1 to 65535",
		"svc/web 0":            "not a number from 1 to 65535",
		"svc/web 80:":          "not a number from 1 to 65535",
		"svc/web http:80":      "the local port is not a number",
		"svc/web 0.0.0.0:1:80": "an address goes in --address",

		"web" + strings.Repeat(" 80", maxArgs): "more than the limit of 1024",
	} {
		requests, err := ParseArgs(strings.Fields(args))
		if got := format(requests); err == nil && got != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %q, %v; want %q", args, got, err, want)
		}
	}
}

func format(requests []Request) string {
	var words []string
	for _, r := range requests {
		words = append(words, r.String())
		for _, p := range r.ports {
			if p.hasLocal {
				p.remote = fmt.Sprint(p.local, ":", p.remote)
			}
			words = append(words, p.remote)
		}
	}
	return strings.Join(words, " ")
}

func FuzzParseArgs(f *testing.F) {
	f.Add("svc/web 8080:http :80 deploy.apps/api 9/tcp")
	f.Fuzz(func(t *testing.T, line string) {
		requests, err := ParseArgs(strings.Split(line, " "))
		if err != nil {
			return
		}
		if again, err := ParseArgs(strings.Fields(format(requests))); err != nil || format(again) != format(requests) {
			t.Errorf("%q reads as %q, and that as %q, %v", line, format(requests), format(again), err)
		}
	})
}
