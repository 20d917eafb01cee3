//go:build unix

package stories

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"

	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/test/process"
)

// A roomSite is a replica with two pods, and a room in the query as its key.
type roomSite struct {
	t                   *testing.T
	ctx                 context.Context
	limpet              *process.Process
	web, admin, control string
}

func startRoomSite(t *testing.T, gracePeriod string) *roomSite {
	manifests := `
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: web}
spec: {defaultBackend: {service: {name: web, port: {name: http}}}}
---
apiVersion: v1
kind: Service
metadata: {name: web, annotations: {limpet.dev/affinity: "query:room"}}
spec: {ports: [{name: http, port: 80}]}
`
	for _, name := range []string{"web-0", "web-1"} {
		pod := httptest.NewServer(echo.Handler(name))
		t.Cleanup(pod.Close)
		manifests += fmt.Sprintf(`---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: %[1]s, labels: {kubernetes.io/service-name: web}}
addressType: IPv4
ports: [{name: http, port: %[2]d}]
endpoints: [{addresses: [127.0.0.1], targetRef: {kind: Pod, name: %[1]s}}]
`, name, pod.Listener.Addr().(*net.TCPAddr).Port)
	}
	file := filepath.Join(t.TempDir(), "app.yaml")
	process.Check(t, os.WriteFile(file, []byte(manifests), 0o600))
	limpet := process.Start(t, process.Limpet(t), "serve", "-f", file, "--state-dir", t.TempDir(), "--grace-period", gracePeriod,
		"--http=127.0.0.1:0", "--https=off", "--admin=127.0.0.1:0", "--control=127.0.0.1:0")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return &roomSite{t, ctx, limpet, limpet.Listening("http"), limpet.Listening("admin"), limpet.Listening("control")}
}

func (s *roomSite) join(room string) *websocket.Conn {
	conn, _, err := websocket.Dial(s.ctx, "ws://"+s.web+"/?room="+room, nil)
	process.Check(s.t, err)
	s.t.Cleanup(func() { _ = conn.CloseNow() })
	return conn
}

func (s *roomSite) podOf(conn *websocket.Conn) string {
	s.t.Helper()
	process.Check(s.t, conn.Write(s.ctx, websocket.MessageText, nil))
	_, name, err := conn.Read(s.ctx)
	process.Check(s.t, err)
	return string(name)
}

func (s *roomSite) wantRestart(conn *websocket.Conn) {
	s.t.Helper()
	if _, _, err := conn.Read(s.ctx); websocket.CloseStatus(err) != websocket.StatusServiceRestart {
		s.t.Fatalf("the WebSocket ended with %v, want code 1012", err)
	}
}

func (s *roomSite) wantExit() {
	s.t.Helper()
	if status := s.limpet.Wait(); status != 0 {
		s.t.Errorf("the exit status is %d", status)
	}
}

func TestAStoppingReplicaKeepsItsWebSocketsAndFollowsMoves(t *testing.T) {
	s := startRoomSite(t, "1h")
	moving, staying := s.join("a"), s.join("b")
	pod := s.podOf(moving)
	s.limpet.Signal(syscall.SIGTERM)
	process.Eventually(t, "the port closes", func() bool {
		conn, err := net.Dial("tcp", s.web)
		return err != nil || conn.Close() != nil
	})

	response, err := http.Get("http://" + s.admin + "/sessions/default/" + pod)
	process.Check(t, err)
	defer response.Body.Close()
	var load struct{ Connections int }
	if process.Check(t, json.NewDecoder(response.Body).Decode(&load)); load.Connections == 0 {
		t.Error("the replica no longer tells that the pod has a connection")
	}

	other := map[string]string{"web-0": "web-1", "web-1": "web-0"}[pod]
	process.Run(t, process.Limpet(t), "pins", "move", "--control", s.control, "default/web", "--key", "a", "--to", other)
	s.wantRestart(moving)
	s.podOf(staying)
	process.Check(t, staying.Close(websocket.StatusNormalClosure, ""))
	s.wantExit()
}

func TestWebSocketsEndWith1012AtTheCap(t *testing.T) {
	t.Parallel()
	s := startRoomSite(t, "10s") // they end between 6.5 s and 9 s
	conn := s.join("a")
	stopped := time.Now()
	s.limpet.Signal(syscall.SIGTERM)
	if s.wantRestart(conn); time.Since(stopped) < 6*time.Second {
		t.Errorf("it lasted only %v", time.Since(stopped))
	}
	s.wantExit()
}

func TestCtrlCDoesNotWaitForWebSockets(t *testing.T) {
	s := startRoomSite(t, "1h")
	conn := s.join("a")
	s.limpet.Signal(os.Interrupt)
	s.wantRestart(conn)
	s.wantExit()
}
