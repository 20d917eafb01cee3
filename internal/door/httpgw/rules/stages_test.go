package rules

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/request"
	"limpet.dev/limpet/internal/model/snapshot"
)

// This request waits four times: for a hash, the auth service, its body and its pod.
func TestAGuardRunsOnceHoweverOftenItsRequestWaits(t *testing.T) {
	var asked atomic.Int32
	service := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { asked.Add(1) }))
	defer service.Close()
	policy := keyed(snapshot.Header, "User")
	policy.OnFailure, policy.Wait = affinity.WaitOnFailure, 1<<50
	g, r := newGateway(t, Options{}), to("/", "web", policy)
	defer g.rules.auth.closeIdle()
	g.serve(r)
	g.setPods("web", "web-0")
	g.get("/", "User: ali")
	g.setPods("web", "web-0!")

	r.Filters.BufferBody = true
	r.Filters.Guard = &snapshot.Guard{
		Basic:    &snapshot.BasicAuth{Users: map[string]string{"ali": "{PLAIN}one"}},
		External: &snapshot.ExternalAuth{Method: "GET", Host: service.Listener.Addr().String(), Loopback: true, Target: snapshot.Template{{Text: "/"}}},
	}
	g.serve(r)
	runs, compiled := map[string]int{}, g.router.hosts.Find("").paths.Match(requestOf(g, "/"), "/")
	for _, list := range [][]stage{compiled.stages, compiled.backends[0].stages} {
		for i, s := range list {
			list[i] = counted{s, runs}
		}
	}

	req := g.request("POST /", "User: ali", "Authorization: Basic "+base64.StdEncoding.EncodeToString([]byte("ali:one")))
	req.ContentLength = -1
	equal(t, "the first step", g.x.Begin(g.router, req), Wait)
	equal(t, "the step after the guard", g.x.Resume(context.Background()), Buffer)
	req.ContentLength = 5
	equal(t, "the step after the body", g.x.Buffered(nil), Wait)
	g.setPods("web", "web-0")
	equal(t, "the step after the pick", g.x.Resume(context.Background()), Forward)

	equal(t, "questions to the auth service", asked.Load(), 1)
	equal(t, "runs of each stage", fmt.Sprint(runs), "map[backend:1 buffer:1 externalCheck:1 forward:1 guardPassed:1 key:1 passwordCheck:1 pick:1]")
}

func TestARouteHasOnlyTheStagesThatItUses(t *testing.T) {
	g := newGateway(t, Options{})
	g.serve(to("/", "web", byCookie()))
	r := g.router.hosts.Find("").paths.Match(requestOf(g, "/"), "/")
	var names []string
	for _, s := range append(r.stages, r.backends[0].stages...) {
		names = append(names, nameOf(s))
	}
	equal(t, "the request's stages", fmt.Sprint(names), "[backend key pick forward]")
	equal(t, "the response's stages", fmt.Sprintf("%#v", r.backends[0].responseStages), "[]rules.responseStage{rules.issue{}}")
}

type counted struct {
	stage
	runs map[string]int
}

func (c counted) run(x *Exchange) Step {
	c.runs[nameOf(c.stage)]++
	return c.stage.run(x)
}

func nameOf(s stage) string {
	_, name, _ := strings.Cut(fmt.Sprintf("%T", s), ".")
	return name
}

func requestOf(g *gateway, line string) *request.Request {
	return &request.Request{Head: g.request(line)}
}
