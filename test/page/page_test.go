//go:build lab && linux

package page

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"
)

func TestPage(t *testing.T) {
	browser := startBrowser(t)
	for _, test := range []struct {
		name string
		run  func(*testing.T, context.Context)
	}{
		{"every move is reachable and tied to its key", testMoves},
		{"every pod is reachable, trouble first", testPods},
		{"every finding is reachable, with its line", testFindings},
		{"many Services", testManyServices},
		{"the picture is there when the page opens", testPicture},
		{"Find stays fresh, and marks a prediction", testFind},
		{"a removed pod stays", testRemovedPod},
		{"a refusing pod is trouble", testRefusingPod},
		{"loss of contact and a restart", testContact},
		{"updates keep the selection and the focus", testSelection},
		{"plurals", testPlurals},
		{"phone, dark mode and contrast", testLooks},
		{"text stays text", testMarkup},
		{"dashboard", testDashboard},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, browser) })
	}
}

const meet = "#/service/default/meet"

// moveRooms puts rooms on meet-0, and then replaces that by meet-1.
func moveRooms(t *testing.T, rooms int) *site {
	s := startSite(t, app("meet"), slice("meet", 0))
	s.join(0, rooms)
	s.list(slice("meet", 1), "meet-0", `"gone"`)
	s.join(0, rooms)
	return s
}

func testMoves(t *testing.T, browser context.Context) {
	s := moveRooms(t, 106)
	p := open(t, browser, s.url("#/moves"))
	p.shows("#moves", "106 moves", "1–50 of 106")
	digests := map[string]bool{}
	collect := func() {
		for digest := range strings.FieldsSeq(p.text("#moves code")) {
			digests[digest] = true
		}
	}
	collect()
	// Moves that come meanwhile must not shift the later pages.
	p.follow("#moves", "Next")
	p.shows("#moves", "51–100 of 106")
	collect()
	s.list(slice("meet", 2), "meet-1", `"gone"`)
	s.join(7, 8)
	p.follow("#moves", "Next")
	p.shows("#moves", "101–106 of 106")
	if collect(); len(digests) != 106 {
		t.Errorf("the pages have %d sessions", len(digests))
	}

	p.follow("#moves", "Previous")
	p.shows("#moves", "51–100 of 106")
	p.follow("#moves", "Show all")
	p.shows("#moves", "1–50 of 107")
	p.eval(`(input => (input.value = '2001-01-01T03:12', input.dispatchEvent(new Event('change', {bubbles: true}))))(document.querySelector('#before'))`)
	p.shows("#moves", "0 moves before Jan 1, 03:12:00")
	p.follow("#moves", "Show all")
	p.shows("#moves", "1–50 of 107")
	p.enter("#filter", "MEET-2")
	p.has("#moves tbody tr", 1)
	digest := p.text("#moves code")
	p.follow("#moves", digest)
	p.shows("#answer", "Live session on meet-2")
	shared := p.eval("location.href")

	p.find("room-7")
	p.shows("#answer", "Live session on meet-2", digest)
	p.shows("#moves", "2 moves", "meet-1 → meet-2", "meet-0 → meet-1")
	p.screenshot("find")
	p.visit("#/pods")
	p.shows("#pods", "meet-2")
	p.enter("#filter", "room-7")
	p.shows("#pods", "No pod matches")
	if urls := p.eval(`[navigation.entries().map(e => e.url), performance.getEntries().map(e => e.name), [...document.links]]`); strings.Contains(urls, "room-7") {
		t.Errorf("a URL has the key: %s", urls)
	}
	open(t, browser, shared).shows("#view", "Live session on meet-2", "2 moves")
}

func testPods(t *testing.T, browser context.Context) {
	pods := slice("meet") + endpoint("zz-busiest", 0, true)
	s := startSite(t, app("meet"), pods)
	s.join(0, 30)
	for i := range 149 {
		pods += endpoint(fmt.Sprint("meet-", i), 10+i, i < 99)
	}
	s.list(pods, "meet-148", `"not-ready"`)

	p := open(t, browser, s.url("#/pods"))
	p.shows("#pods", "1–50 of 150")
	p.has("#pods .badge.bad", 50)
	p.follow("#pods", "Next")
	p.shows("#pods tbody tr:first-child", "zz-busiest default/meet ready 30")
	p.follow("#pods", "Last")
	p.shows("#pods", "101–150 of 150", "meet-98")

	p.follow("#pods thead", "Sessions")
	p.shows("#pods", "1–50 of 150")
	p.shows("#pods tbody tr:first-child", "zz-busiest")
	p.follow("#pods thead", "Pod")
	p.shows("#pods tbody tr:nth-child(3)", "meet-2 ")
	p.follow("#pods thead", "Pod")
	p.shows("#pods tbody tr:nth-child(2)", "meet-148 ")

	p.visit("#/")
	p.shows("#services", "50 not ready", "100 of 150")
	p.enter("#filter", "BUSIEST")
	p.has("#pods tbody tr", 1)
	p.shows("#services", "default/meet")
}

func testFindings(t *testing.T, browser context.Context) {
	manifests := app("meet", "note: x", "limpet.dev/on-failure: wiat:30s")
	for i := range 119 {
		manifests += app(fmt.Sprint("app", i), "limpet.dev/on-failure: x")
	}
	s := startSite(t, manifests, slice("meet", 0))
	p := open(t, browser, s.url("#/findings"))
	p.shows("#findings article:first-child", "app.yaml:11 ", `the nearest is "wait:30s"`)
	p.follow("#findings", "Last")
	p.shows("#findings", "101–120 of 120", "default/app118")
	s.write("app.yaml", "# a comment\n"+manifests)
	p.enter("#filter", "WIAT")
	p.has("#findings article", 1)
	p.shows("#findings", "app.yaml:12 ")
}

func testManyServices(t *testing.T, browser context.Context) {
	s := moveRooms(t, 20)
	p := open(t, browser, s.url(""))
	for _, n := range []int{300, 5000} {
		for file := 0; file < n; file += 100 {
			var text strings.Builder
			for i := max(file, 1); i < file+100; i++ {
				name := fmt.Sprint("app", i)
				text.WriteString(app(name) + slice(name, 0, 1) + endpoint(name+"-2", 2, i != 299) + "---\n")
			}
			s.write(fmt.Sprintf("many%d.yaml", file), text.String())
		}
		p.shows("#services", strings.Replace(fmt.Sprint("1–6 of ", n), "5000", "5,000", 1))
		p.shows("#services tbody tr:first-child", "default/app299 1 not ready")
		top, elements := p.number(`document.querySelector('#moves').getBoundingClientRect().top + scrollY`), p.count("*")
		const answer = `performance.getEntriesByName(location.origin + '/api/v1/page/view').at(-1)`
		size, took := p.number(answer+".decodedBodySize"), p.number(answer+".duration")
		t.Logf("%d Services: moves start at %.0f px, with %d elements and an answer of %.0f bytes in %.0f ms", n, top, elements, size, took)
		if top > 800 || elements > 1000 || size > 10_000 {
			t.Error("the overview grows with the Services")
		}
	}
	p.enter("#filter", "APP4999-1")
	p.follow("#services", "default/app4999")
	p.shows("#summary", "3 of 3 pods ready")
	open(t, browser, p.eval("location.href")).shows("#pods", "app4999-2")
}

func testPicture(t *testing.T, browser context.Context) {
	s := startSite(t, app("meet"), slice("meet", 0))
	recorded := func(pod, says string) {
		s.awaitAPI(fmt.Sprintf("page/history?service=default/meet&pod=default/%s&step=5&end=%d", pod, time.Now().Unix()+300), says)
	}
	s.join(0, 12)
	recorded("meet-0", ",12,")
	s.list(slice("meet", 0, 1)+held("meet-0"), "meet-0", "heldUntil")
	recorded("meet-0", `"held"`)
	s.list(slice("meet", 1), "meet-0", `"gone"`)
	s.join(0, 12)
	recorded("meet-1", ",12,")

	p := open(t, browser, s.url(meet))
	for pod, label := range map[string]string{"meet-0": "at most 12 sessions; 12 moved away and 0 here", "meet-1": "at most 12 sessions; 0 moved away and 12 here"} {
		p.has(fmt.Sprintf("#pods svg[aria-label='%s: %s']", pod, label), 1)
	}
	width := func(selector string) float64 {
		return p.number(`document.querySelector(%q).getBoundingClientRect().width`, selector)
	}
	const old, young = "svg[aria-label^=meet-0] ", "svg[aria-label^=meet-1] "
	if width(old+".held") == 0 || width(old+".area") < width(old+".held") || width(young+".area") == 0 || p.count(young+".held") > 0 {
		t.Error("the sessions and the hold are not drawn where they were")
	}
	p.has(old+".left[d^=M], "+young+".arrived[d^=M]", 2)
	p.follow("#history", "24 h")
	p.shows("#history [aria-current]", "24 h")
	p.has("#history .left[d^=M]", 1)
}

func testFind(t *testing.T, browser context.Context) {
	s := startSite(t, app("meet"), slice("meet", 0))
	p := open(t, browser, s.url(""))
	// The keyboard alone leads there: past the name, Pause and the six tabs.
	p.press(strings.Repeat(kb.Tab, 9) + "room-7" + kb.Enter)
	p.shows("#answer", "No session A prediction: meet-0")
	p.has("#answer .good, #answer strong", 0)
	p.screenshot("prediction")
	s.join(7, 8)
	p.shows("#answer .good", "Live session")
	s.list(slice("meet", 1), "meet-0", `"gone"`)
	p.shows("#answer", "Will move from meet-0 to meet-1")
	s.join(7, 8)
	p.shows("#view", "Live session on meet-1", "meet-0 → meet-1")

	p.eval(`document.querySelector('#pause').click()`)
	p.shows("#contact", "Paused at")
}

func testRemovedPod(t *testing.T, browser context.Context) {
	s := startSite(t, app("meet"), slice("meet", 0))
	s.join(0, 9)
	p := open(t, browser, s.url(meet))
	p.has("svg[aria-label^='meet-0: at most 9']", 1)
	s.list(slice("meet", 1), "meet-0", `"gone"`)
	p.shows("#summary", "9 sessions on a removed pod")
	p.shows("#pods tbody tr:first-child", "meet-0 removed", "with 9 sessions")
	p.has("svg[aria-label^=meet-0] .removed", 1)
	s.join(0, 9)
	p.shows("#summary", "no trouble")
	p.shows("#pods tbody tr:last-child", "meet-0 removed", "with 9 sessions")
}

func testRefusingPod(t *testing.T, browser context.Context) {
	s := startSite(t, app("meet", "limpet.dev/on-failure: fail"), slice("meet", 0))
	s.join(0, 1)
	s.list(slice("meet", 0, 1), "meet-1", `"ready"`)
	p := open(t, browser, s.url(""))
	p.shows("#tiles", "0 of 2 pods cannot serve")
	s.pods[0].Close()
	p.until("the pod to be listed", func() bool {
		s.join(0, 1)
		return strings.Contains(p.text("#pods"), "meet-0 default/meet refuses connections")
	})
	p.shows("#services .bad", "1 pod refuses connections")
	p.shows("#tiles .bad", "1 of 2 pods cannot serve")
	s.awaitAPI("status", `"refusing":true`)
}

func testContact(t *testing.T, browser context.Context) {
	s := moveRooms(t, 50)
	p := open(t, browser, s.url("#/moves"))
	p.shows("#scope", "One replica")
	p.shows("#coverage", "This page covers only", "limpet dashboard")
	p.has("#moves tbody tr", 50)
	p.eval("scrollTo(0, 1e6)")
	s.limpet.Stop()
	p.shows("#alarm", "Limpet does not answer. What you see is from")
	if p.number("scrollY") < 500 || p.number(`document.querySelector('#alarm').getBoundingClientRect().top`) < 0 {
		t.Error("the alarm has scrolled away")
	}
	p.has("#moves tbody tr", 50)
	p.screenshot("no-contact")
	p.find("room-7")
	p.shows("#view", "This view will appear when Limpet answers")
	if raw := regexp.MustCompile(`(?i)fetch|error|json|live`).FindString(p.text("body")); raw != "" {
		t.Errorf("the page says %q", raw)
	}

	s.serve()
	p.shows("#notices", "restarted at", "It kept its pins in memory, so they are lost")
	p.shows("#view", "No session")
	p.has("#alarm p", 0)
}

func testSelection(t *testing.T, browser context.Context) {
	s := moveRooms(t, 3)
	p := open(t, browser, s.url(meet))
	for _, selector := range []string{"#pods tbody tr:first-child a", "#moves tbody tr:first-child code"} {
		p.has(selector, 1)
	}
	selectAndChange := func(selector string, change func()) {
		p.eval(`(text => getSelection().setBaseAndExtent(text, 1, text, 6))(document.querySelector(%q).firstChild)`, selector)
		before := p.eval("getSelection()")
		if change(); len(before) != 5 || p.eval("getSelection()") != before {
			t.Errorf("the selection in %s was %q, and is %q", selector, before, p.eval("getSelection()"))
		}
	}
	p.eval(`(window.focused = document.querySelector('#pods tbody a')).focus()`)
	selectAndChange("#pods tbody tr:first-child a", func() {
		s.join(0, 40)
		p.shows("#summary", "40 sessions")
		s.list(slice("meet", 1)+endpoint("meet-2", 2, false), "meet-2", `"not-ready"`)
		p.shows("#pods tbody tr:first-child", "meet-2")
	})
	if p.eval("document.activeElement === window.focused") != "true" {
		t.Error("the focus was lost when its row moved down")
	}
	selectAndChange("#moves tbody tr:first-child code", func() {
		s.list(slice("meet", 3), "meet-1", `"gone"`)
		s.join(0, 40)
		p.shows("#moves", "43 moves") // enough to push the row off the page
	})
}

func testPlurals(t *testing.T, browser context.Context) {
	s := moveRooms(t, 1)
	s.write("app.yaml", app("meet", "limpet.dev/on-failure: x"))
	p := open(t, browser, s.url(""))
	p.shows("#view", "1 session, 0 connections", "of 1 pod cannot", "1 move in", "1 Service ", "1 finding", "1 replica")
	text := p.text("body")
	p.visit(meet)
	p.shows("#summary", "1 session ·", "1 of 1 pod ready")
	if wrong := regexp.MustCompile(`(^|[^\d-])1 (pin|session|connection|move|pod|finding|replica|Service)s\b`).FindString(text + p.text("body")); wrong != "" {
		t.Errorf("the page says %q", wrong)
	}
}
