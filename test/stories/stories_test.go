// Package stories runs the limpet binary through users' stories, one to a file.
package stories

import (
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/test/process"
)

// A world is what one story has started.
type world struct {
	t      *testing.T
	limpet string
	pods   []*echo.Pod
	server *process.Process
	// cookie is the last that a response set.
	cookie string
}

func TestStories(t *testing.T) {
	stories, _ := filepath.Glob("testdata/*.txtar")
	limpet := process.Limpet(t)
	for _, story := range stories {
		t.Run(strings.TrimSuffix(filepath.Base(story), ".txtar"), func(t *testing.T) {
			t.Parallel()
			w := &world{t: t, limpet: limpet}
			testscript.Run(t, testscript.Params{
				Files: []string{story},
				Setup: func(env *testscript.Env) error { env.Setenv("LIMPET", limpet); return nil },
				Cmds: map[string]func(*testscript.TestScript, bool, []string){
					"scale": w.scale, "serve": w.serve, "crash": w.crash, "await": w.await, "get": w.get, "rooms": w.rooms,
				},
			})
		})
	}
}

// scale N runs the pods web-0 to web-(N-1), and lists them in manifests/pods.yaml.
func (w *world) scale(ts *testscript.TestScript, _ bool, args []string) {
	n, err := strconv.Atoi(args[0])
	ts.Check(err)
	var text strings.Builder
	for i := range n {
		if i == len(w.pods) {
			pod, err := echo.Start(fmt.Sprint("web-", i), netip.MustParseAddr("127.0.0.1"), 0)
			ts.Check(err)
			ts.Defer(pod.Close)
			w.pods = append(w.pods, pod)
		}
		fmt.Fprintf(&text, `---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: %[1]s, labels: {kubernetes.io/service-name: web}}
addressType: IPv4
ports: [{port: %d}]
endpoints: [{addresses: [127.0.0.1], targetRef: {kind: Pod, name: %[1]s}}]
`, w.pods[i].Name, w.pods[i].TCP[0].Port())
	}
	ts.Check(os.WriteFile(ts.MkAbs("manifests/pods.yaml"), []byte(text.String()), 0o600))
	if w.server != nil && !w.server.Exited() {
		w.await(ts, false, []string{fmt.Sprintf(`state="ready"} %d\n`, n)})
	}
}

// serve FLAG… starts Limpet on the directory manifests, and sets $HTTP, $ADMIN and $CONTROL.
func (w *world) serve(ts *testscript.TestScript, _ bool, args []string) {
	w.server = process.Start(w.t, w.limpet, append([]string{
		"serve", "-f", ts.MkAbs("manifests"), "--state-dir", ts.MkAbs("state"),
		"--http=127.0.0.1:0", "--https=off", "--admin=127.0.0.1:0", "--control=127.0.0.1:0",
	}, args...)...)
	ts.Defer(w.server.Kill)
	for _, door := range []string{"http", "admin", "control"} {
		ts.Setenv(strings.ToUpper(door), w.server.Listening(door))
	}
}

// crash ends Limpet without warning.
func (w *world) crash(*testscript.TestScript, bool, []string) { w.server.Kill() }

// await PATTERN waits until Limpet's log or metrics match.
func (w *world) await(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile(args[0])
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		_, metrics := fetch(ts, ts.Getenv("ADMIN"), "localhost/metrics", http.Header{})
		if pattern.MatchString(metrics + w.server.Output()) {
			return
		}
		if time.Now().After(deadline) {
			ts.Fatalf("nothing matches %s", pattern)
		}
	}
}

// get [-at ADDRESS] [-cookie] [-H NAME:VALUE] HOST/PATH prints the status and the
// body, and sets $COOKIE.
func (w *world) get(ts *testscript.TestScript, _ bool, args []string) {
	flags, header := flag.NewFlagSet("get", flag.ContinueOnError), http.Header{}
	at := flags.String("at", ts.Getenv("HTTP"), "")
	flags.BoolFunc("cookie", "", func(string) error { header.Set("Cookie", w.cookie); return nil })
	flags.Func("H", "", func(line string) error {
		name, value, _ := strings.Cut(line, ":")
		header.Add(name, value)
		return nil
	})
	ts.Check(flags.Parse(args))
	response, body := fetch(ts, *at, flags.Arg(0), header)
	for _, c := range response.Cookies() {
		w.cookie = c.Name + "=" + c.Value
		ts.Setenv("COOKIE", w.cookie)
	}
	fmt.Fprint(ts.Stdout(), response.StatusCode, " ", body)
}

// rooms N FORMAT prints the pod of each of N rooms, whose number fills the format.
func (w *world) rooms(ts *testscript.TestScript, _ bool, args []string) {
	n, err := strconv.Atoi(args[0])
	ts.Check(err)
	for i := range n {
		_, body := fetch(ts, ts.Getenv("HTTP"), fmt.Sprintf(args[1], i), http.Header{})
		fmt.Fprint(ts.Stdout(), body)
	}
}

func fetch(ts *testscript.TestScript, addr, target string, header http.Header) (*http.Response, string) {
	host, path, _ := strings.Cut(target, "/")
	request, err := http.NewRequest(http.MethodGet, "http://"+addr+"/"+path, nil)
	ts.Check(err)
	request.Host, request.Header, request.Close = host, header, true
	response, err := http.DefaultClient.Do(request)
	ts.Check(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	ts.Check(err)
	return response, string(body)
}
