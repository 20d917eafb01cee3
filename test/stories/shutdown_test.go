//go:build unix

package stories

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/coder/websocket"

	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/test/process"
)

func TestShutdownDrains(t *testing.T) {
	arrived, release := make(chan struct{}), make(chan struct{})
	pod := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			close(arrived)
			<-release
		}
		echo.Handler("web-0").ServeHTTP(w, r)
	}))
	defer pod.Close()
	manifest := filepath.Join(t.TempDir(), "app.yaml")
	err := os.WriteFile(manifest, fmt.Appendf(nil, `
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: web}
spec: {defaultBackend: {resource: {kind: Pod, name: web-0}}}
---
apiVersion: v1
kind: Pod
metadata: {name: web-0}
spec: {containers: [{name: app, ports: [{containerPort: %d}]}]}
status: {podIP: 127.0.0.1, conditions: [{type: Ready, status: "True"}]}
`, pod.Listener.Addr().(*net.TCPAddr).Port), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	limpet := process.Start(t, process.Limpet(t), "serve", "-f", manifest, "--state-dir", t.TempDir(), "--grace-period=5m",
		"--http=127.0.0.1:0", "--https=off", "--admin=127.0.0.1:0", "--control=off")
	web, admin := limpet.Listening("http"), limpet.Listening("admin")
	status := func(url string) int {
		response, err := http.Get(url)
		if err != nil {
			return 0
		}
		defer response.Body.Close()
		return response.StatusCode
	}

	socket, _, err := websocket.Dial(t.Context(), "ws://"+web, nil)
	if err != nil || status("http://"+admin+"/readyz") != http.StatusOK {
		t.Fatal("not serving: ", err)
	}
	slow := make(chan int, 1)
	go func() { slow <- status("http://" + web + "/slow") }()
	<-arrived

	limpet.Signal(syscall.SIGTERM)
	process.Eventually(t, "readiness falls and the socket closes", func() bool {
		return status("http://"+admin+"/readyz") == http.StatusServiceUnavailable && status("http://"+web) == 0
	})
	if close(release); <-slow != http.StatusOK {
		t.Error("the request in flight was cut off")
	}
	if err := socket.Write(t.Context(), websocket.MessageText, nil); err != nil {
		t.Fatal(err)
	}
	if _, name, err := socket.Read(t.Context()); string(name) != "web-0" {
		t.Errorf("within the grace period the WebSocket gave %q, %v", name, err)
	}
	if _ = socket.CloseNow(); limpet.Wait() != 0 {
		t.Error("the exit status is not 0")
	}
}
