package rules

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/session/cookie"
	"limpet.dev/limpet/internal/source/files"
	"limpet.dev/limpet/test/process"
)

// Browsers hold cookies of earlier releases, whose sessions an upgrade must not end.
func TestReleasedCookiesKeepTheirPods(t *testing.T) {
	manifests, err := os.ReadFile("testdata/released-manifests.yaml")
	process.Check(t, err)
	issued, err := os.ReadFile("testdata/released-cookies.txt")
	process.Check(t, err)
	secret := filepath.Join(t.TempDir(), "secret")
	process.Check(t, os.WriteFile(secret, []byte("the secret of the released cookies"), 0o600))
	keys, err := cookie.Load([]string{secret}, "")
	process.Check(t, err)
	changes, _ := files.Decode("released.yaml", manifests)
	set := new(objects.Set)
	for _, c := range changes {
		set.Apply(c)
	}
	compiled := compile.Compile(set, compile.Options{FromFiles: true}).Snapshot

	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.Date(2026, 12, 29, 23, 30, 0, 0, time.UTC))) // within an hour of their making
		g := newGateway(t, Options{Cookies: keys})
		for _, s := range compiled.Services {
			var pods []affinity.Pod
			for _, ordinal := range "012345" {
				pods = append(pods, affinity.Pod{Name: s.Pool + "-" + string(ordinal), State: affinity.Ready})
			}
			g.Pool(s.Pool).Update(pods)
		}
		g.router = g.rules.Compile(&compiled.Site)
		lines := strings.Split(strings.TrimSpace(string(issued)), "\n")[1:]
		equal(t, "cookies", len(lines), 23)
		for _, line := range lines {
			words := strings.Fields(line)
			url, want, field := words[0], "default/"+words[1]+" "+words[2]+" ticket", words[3]
			for range 2 { // as it was issued, and as it is after this release has answered
				r := g.do(&g.x, g.request("http://"+url, field), false)
				equal(t, url+" with "+field, g.x.Member.Name()+" "+g.x.Port+" "+string(g.x.choice.Reason), want)
				if g.x.End(r.status, 0, 0, nil); r.cookie() != "" {
					field = "Cookie: " + r.cookie()
				}
			}
		}
	})
}
