// Package apps runs real application servers and their stock clients, from npm,
// for lab tests. The folder node has a file for each.
package apps

import (
	"fmt"
	"net/netip"
	"os/exec"
	"path/filepath"
	"slices"

	"limpet.dev/limpet/test/process"
)

// An App is a server library with one of its clients.
type App string

// The applications, as node/apps.js names them.
const (
	MCP               App = "mcp"
	MCPOverSSE        App = "mcp-sse"
	SocketIO          App = "socketio"
	SocketIOPolling   App = "socketio-polling"
	YWebsocket        App = "y-websocket"
	Hocuspocus        App = "hocuspocus"
	MQTT              App = "mqtt"
	MQTTOverWebSocket App = "mqtt-websocket"
	JWT               App = "jwt"
	Conversation      App = "conversation"
	Responses         App = "responses"
	Colyseus          App = "colyseus"
)

var all = []App{
	MCP, MCPOverSSE, SocketIO, SocketIOPolling, YWebsocket, Hocuspocus,
	MQTT, MQTTOverWebSocket, JWT, Conversation, Responses, Colyseus,
}

// Port returns the port on which a pod serves the application.
func (a App) Port() uint16 { return uint16(8100 + slices.Index(all, a)) }

// Serve starts a pod's process, and returns once it listens.
func Serve(t process.T, pod string, ip netip.Addr, apps ...App) *process.Process {
	t.Helper()
	return start(t, server(t, pod, ip, apps))
}

func server(t process.T, pod string, ip netip.Addr, apps []App) *exec.Cmd {
	args := []string{script(t, "server.js"), pod, ip.String()}
	for _, app := range apps {
		args = append(args, fmt.Sprint(app, "=", app.Port()))
	}
	return process.Command(t, "node", args...)
}

func start(t process.T, cmd *exec.Cmd) *process.Process {
	t.Helper()
	p := process.StartCmd(t, cmd)
	p.WaitFor(`(?m)^serving$`)
	return p
}

func script(t process.T, name string) string {
	return filepath.Join(process.Root(t), "test", "apps", "node", name)
}
