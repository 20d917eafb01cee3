//go:build lab && linux

package page

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
	"limpet.dev/limpet/test/tools"
)

var (
	screenshots = flag.String("screenshots", "", "`directory` for pictures of the views; docs/status.png is service-1200.png with -pace 4s")
	pace        = flag.Duration("pace", 0, "pause between groups of sessions, which gives those pictures a history")
	patience    = flag.Duration("patience", process.Patience, "how long to wait for the page")
)

// Pods have fixed addresses, so the tests get a network of their own.
func TestMain(m *testing.M) { cluster.Main(m) }

const desktop, phone = 1200, 390

func startBrowser(t *testing.T) context.Context {
	ctx, cancel := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(tools.Path(t, "chromium")), chromedp.NoSandbox, chromedp.Flag("no-proxy-server", true), chromedp.WSURLReadTimeout(process.Patience))...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	process.Check(t, chromedp.Do(ctx, chromedp.Navigate("about:blank")))
	return ctx
}

// A tab is the page in a browser. Its methods take CSS selectors.
type tab struct {
	t   *testing.T
	ctx context.Context
}

func open(t *testing.T, browser context.Context, url string) tab {
	ctx, cancel := chromedp.NewContext(browser)
	t.Cleanup(cancel)
	p := tab{t, ctx}
	process.Check(t, chromedp.Do(ctx, chromedp.Navigate(url)))
	p.resize(desktop)
	p.shows("#contact", "Live")
	return p
}

func (p tab) eval(format string, args ...any) string {
	p.t.Helper()
	text, err := chromedp.Run(p.ctx, chromedp.Evaluate[string]("String("+fmt.Sprintf(format, args...)+")"))
	process.Check(p.t, err)
	return text
}

func (p tab) number(format string, args ...any) float64 {
	p.t.Helper()
	n, err := strconv.ParseFloat(p.eval(format, args...), 64)
	process.Check(p.t, err)
	return n
}

// text returns what a person sees in the elements, with single spaces.
func (p tab) text(selector string) string {
	p.t.Helper()
	return strings.Join(strings.Fields(p.eval(`[...document.querySelectorAll(%q)].map(e => e.innerText).join(' ')`, selector)), " ")
}

func (p tab) count(selector string) int {
	p.t.Helper()
	return int(p.number(`document.querySelectorAll(%q).length`, selector))
}

func (p tab) until(what string, done func() bool) {
	p.t.Helper()
	deadline := time.Now().Add(*patience - time.Second)
	process.Eventually(p.t, what, func() bool {
		p.t.Helper()
		if time.Now().After(deadline) {
			p.t.Fatalf("waited for %s, but %s shows:\n%.3000s", what, p.eval("location.hash"), p.text("body"))
		}
		return done()
	})
}

func (p tab) shows(selector string, texts ...string) {
	p.t.Helper()
	for _, text := range texts {
		p.until(fmt.Sprintf("%q in %s", text, selector), func() bool { return strings.Contains(p.text(selector), text) })
	}
}

func (p tab) has(selector string, n int) {
	p.t.Helper()
	p.until(fmt.Sprintf("%d of %s", n, selector), func() bool { return p.count(selector) == n })
}

// follow goes to the first link whose text begins so, and presses Enter on it.
func (p tab) follow(within, text string) {
	p.t.Helper()
	p.until(fmt.Sprintf("a link %q in %s", text, within), func() bool {
		return p.eval(`[...document.querySelectorAll(%q)].some(a => a.textContent.startsWith(%q) && (a.focus(), true))`, within+" a[href]", text) == "true"
	})
	p.press(kb.Enter)
}

func (p tab) press(keys string) {
	p.t.Helper()
	process.Check(p.t, chromedp.Do(p.ctx, chromedp.KeyEvent(keys)))
}

// enter replaces an input's text.
func (p tab) enter(selector, keys string) {
	p.t.Helper()
	p.eval(`(input => (input.focus(), input.select()))(document.querySelector(%q))`, selector)
	p.press(kb.Backspace + keys)
}

func (p tab) find(value string) {
	p.t.Helper()
	p.enter("#find [name=value]", value+kb.Enter)
}

func (p tab) visit(hash string) {
	p.t.Helper()
	p.eval(`location.hash = %q`, hash)
}

func (p tab) resize(width int64) {
	_, err := chromedp.Call(p.ctx, emulation.SetDeviceMetricsOverride, emulation.SetDeviceMetricsOverrideParams{Width: width, Height: 800, DeviceScaleFactor: 1})
	process.Check(p.t, err)
}

func (p tab) scheme(name string) {
	_, err := chromedp.Call(p.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: name}},
	})
	process.Check(p.t, err)
}

func (p tab) screenshot(name string) {
	if *screenshots == "" {
		return
	}
	p.eval("document.activeElement.blur(), scrollTo(0, 0)")
	picture, err := chromedp.Run(p.ctx, chromedp.FullScreenshot(100))
	process.Check(p.t, err)
	process.Check(p.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), picture, 0o644))
}
