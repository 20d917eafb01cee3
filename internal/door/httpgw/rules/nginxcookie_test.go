package rules

import (
	"crypto/md5"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"limpet.dev/limpet/internal/model/snapshot"
)

func TestAnAdoptedCookieLeavesAPodThatIsNotReady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, policy := newGateway(t, Options{}), byCookie()
		policy.Cookie.Adopt = &snapshot.NginxCookie{Name: "route", Upstreams: []string{"ns-web-80"}}
		g.serve(to("/", "web", policy))
		g.setPods("web", "web-0", "web-1")
		old := fmt.Sprintf("Cookie: route=%x", md5.Sum([]byte("ns-web-80127.0.0.11:8080")))
		for range 10 {
			equal(t, "while its pod is ready", g.get("/", old).pod, "web-1")
		}
		g.setPods("web", "web-0", "web-1!")
		time.Sleep(time.Minute)
		equal(t, "afterwards", g.get("/", old).pod, "web-0")
	})
}
