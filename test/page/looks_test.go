//go:build lab && linux

package page

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"limpet.dev/limpet/test/process"
)

// eachText is a script that applies a function to each text node that is shown, and joins what it returns.
const eachText = `(judge => {
  const faults = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode;
    if (node.data.trim() && node.parentElement.checkVisibility() && !node.parentElement.closest('svg')) faults.push(...judge(node));
  }
  return faults.join('; ');
})(%s)`

const brokenWords = `node => [...node.data.matchAll(/\w+/g)].filter(word => {
  const range = new Range();
  range.setStart(node, word.index);
  range.setEnd(node, word.index + word[0].length);
  return new Set([...range.getClientRects()].map(box => box.top)).size > 1;
})`

// lowContrast goes by the formula of WCAG 2, and its level AA.
const lowContrast = `node => {
  const luminance = colour => colour.match(/[\d.]+/g).slice(0, 3).map(c => c / 255)
    .map(c => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4).reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
  let back = node.parentElement;
  while (getComputedStyle(back).backgroundColor === 'rgba(0, 0, 0, 0)') back = back.parentElement;
  const ratio = luminance(getComputedStyle(node.parentElement).color) / luminance(getComputedStyle(back).backgroundColor);
  return Math.max(ratio, 1 / ratio) >= 4.5 ? [] : [node.data];
}`

// troubledSite has one of everything that the page can show.
func troubledSite(t *testing.T) *site {
	others := ""
	for _, name := range []string{"checkout", "collaborative-editor-gateway", "search"} {
		others += app(name) + slice(name) + endpoint(name+"-7d9f8b6c54-x2kqp", 0, true) + endpoint(name+"-7d9f8b6c54-m4wzt", 1, len(name) < 10) + "---\n"
	}
	s := startSite(t, app("meet")+app("billing", "limpet.dev/on-failure: wiat:30s")+others, slice("meet", 0, 1, 2))
	gradually := func(from, to int) {
		for room := from; room < to; room += 10 {
			s.join(room, room+10)
			time.Sleep(*pace)
		}
	}
	gradually(0, 120)
	s.list(slice("meet", 0, 1, 2, 3)+held("meet-2"), "meet-2", "heldUntil")
	gradually(120, 190)
	s.list(slice("meet", 0, 2, 3)+held("meet-2"), "meet-1", `"gone"`)
	gradually(0, 30)
	gradually(190, 240)
	for room := range 30 {
		socket, _, err := websocket.Dial(t.Context(), fmt.Sprintf("ws://%s/?room=room-%d", s.web, room), &websocket.DialOptions{Host: "meet.example.com"})
		process.Check(t, err)
		t.Cleanup(func() { _ = socket.CloseNow() })
	}
	return s
}

func testLooks(t *testing.T, browser context.Context) {
	p := open(t, browser, troubledSite(t).url(""))
	backgrounds := map[string]bool{}
	for _, view := range []struct{ name, hash, says string }{
		{"overview", "#/", "Pods to watch"}, {"service", meet, "held up to"}, {"pods", "#/pods", "m4wzt"},
		{"moves", "#/moves", "meet-1 → "}, {"replicas", "#/replicas", "answers"}, {"session", "", "Live session"},
	} {
		if view.hash == "" {
			p.find("room-7")
		} else {
			p.visit(view.hash)
		}
		p.shows("#view", view.says)
		for width, scheme := range map[int64]string{desktop: "light", phone: "dark"} {
			p.resize(width)
			p.scheme(scheme)
			backgrounds[p.eval("getComputedStyle(document.body).backgroundColor")] = true
			for what, faults := range map[string]string{
				"words break":     p.eval(eachText, brokenWords),
				"contrast is low": p.eval(eachText, lowContrast),
				"it is too wide":  p.eval(`[...document.querySelectorAll('html, .card')].filter(e => e.scrollWidth > e.clientWidth).map(e => e.parentElement?.id ?? 'page')`),
			} {
				if faults != "" {
					t.Errorf("%s at %d px, %s: %s: %s", view.name, width, scheme, what, faults)
				}
			}
			p.screenshot(fmt.Sprint(view.name, "-", width))
		}
	}
	p.eval(`Object.assign(document.querySelector('h1').style, {color: getComputedStyle(document.body).backgroundColor, width: '20px'})`)
	if words, contrast := p.eval(eachText, brokenWords), p.eval(eachText, lowContrast); words != "Session" || contrast != "Session" {
		t.Errorf("in a spoilt title, the checks found %q and %q", words, contrast)
	}
	if len(backgrounds) != 2 {
		t.Errorf("the schemes have the backgrounds %v", backgrounds)
	}
}

func testMarkup(t *testing.T, browser context.Context) {
	const markup = "<img id=injected src=x>"
	s := startSite(t, app("meet", "limpet.dev/on-failure: '"+markup+"'"), slice("meet")+endpoint(markup, 0, true))
	s.join(0, 1)
	s.list(slice("meet", 1), "meet-1", `"ready"`)
	s.join(0, 1)
	p := open(t, browser, s.url(meet))
	p.shows("#findings", markup)
	p.shows("#moves", markup)
	p.has("#injected", 0)
	p.visit("#/service/" + markup + "%?pods.from=-x&until=never")
	p.shows("#view", "Limpet does not use this Service")
	p.has("#injected", 0)
	if outside := p.eval(`performance.getEntriesByType('resource').filter(r => !r.name.startsWith(location.origin))`); outside != "" {
		t.Errorf("outside resources: %s", outside)
	}
	if response, _ := fetch(t, http.MethodGet, s.url(""), nil); !strings.HasPrefix(response.Header.Get("Content-Security-Policy"), "default-src 'self';") {
		t.Errorf("the header is %v", response.Header)
	}
}
