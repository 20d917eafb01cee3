//go:build lab && linux

package apps

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"limpet.dev/limpet/test/process"
)

// A recipe is what docs/applications.md tells the users of an application to put on its Service.
type recipe struct {
	app      App
	affinity string
	also     string
	// ends is whether a session's pin goes when its clients leave.
	ends bool
}

var recipes = []recipe{
	{app: MCP, affinity: "mcp", ends: true},
	{app: MCPOverSSE, affinity: "mcp", ends: true},
	{app: SocketIO, affinity: "socket.io", ends: true},
	{app: SocketIOPolling, affinity: "socket.io", ends: true},
	{app: YWebsocket, affinity: "path:/{key...}", also: "limpet.dev/ends: last-connection", ends: true},
	{app: Hocuspocus, affinity: "hocuspocus", also: "limpet.dev/ends: last-connection", ends: true},
	{app: MQTT, affinity: "mqtt", also: `limpet.dev/listen: "` + mqttPort + `"`},
	{app: MQTTOverWebSocket, affinity: "mqtt"},
	{app: JWT, affinity: "jwt:tenant"},
	{app: Conversation, affinity: "json:metadata.conversation_id"},
	{app: Responses, affinity: "json:previous_response_id,learn-json:id"},
	{app: Colyseus, affinity: "path:/*/{key}", also: `limpet.dev/app-headers: "true"`},
}

func TestTheManualHasTheseRecipes(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(process.Root(t), "docs", "applications.md"))
	process.Check(t, err)
	for _, r := range recipes {
		if !strings.Contains(string(page), "`"+r.affinity+"`") || !strings.Contains(string(page), r.also) {
			t.Errorf("the page lacks %+v", r)
		}
	}
}

// A crowd is the sessions of one application, each with the pod that first answered it.
type crowd struct {
	recipe
	clients *Clients
	addr    string
	pods    map[string]string
	opened  int
}

func (c *crowd) names() []string { return slices.Sorted(maps.Keys(c.pods)) }

// open begins n sessions, and returns their pods.
func (c *crowd) open(t *testing.T, n int) map[string]bool {
	var names []string
	for range n {
		names = append(names, fmt.Sprint("team/doc", c.opened))
		c.opened++
	}
	return c.join(t, names)
}

func (c *crowd) join(t *testing.T, names []string) map[string]bool {
	pods := map[string]bool{}
	for _, a := range c.clients.Open(c.app, c.addr, names...) {
		if a.Error != "" {
			t.Errorf("%s: opening %s: %s", c.app, a.Name, a.Error)
			continue
		}
		c.pods[a.Name], pods[a.Pod] = a.Pod, true
	}
	return pods
}

// check asks each session thrice, so that most reach every replica.
func (c *crowd) check(t *testing.T) {
	for range 3 {
		for _, a := range c.clients.Ask(c.app, c.names()...) {
			if a.Error != "" || a.Pod != c.pods[a.Name] || a.Drops > 0 {
				t.Errorf("%s: %s was on %s, and got %+v", c.app, a.Name, c.pods[a.Name], a)
				return
			}
		}
	}
}

// leave closes the sessions of a pod, and returns their names.
func (c *crowd) leave(pod string) (names []string) {
	for _, name := range c.names() {
		if c.pods[name] == pod {
			names = append(names, name)
			delete(c.pods, name)
		}
	}
	c.clients.Close(c.app, names...)
	return names
}

// TestStockClients sends each request and connection to the next of three replicas.
func TestStockClients(t *testing.T) {
	const batch = 30 // so that a share of 2 in 5 is missed once in five million runs
	l := newLab(t)
	var crowds []*crowd
	for _, r := range recipes {
		addr := l.expose(string(r.app), r.app, fmt.Sprintf("limpet.dev/affinity: %q", r.affinity), r.also)
		crowds = append(crowds, &crowd{recipe: r, clients: l.clients, addr: addr, pods: map[string]string{}})
	}
	limited := l.expose("limited", MCP, "limpet.dev/affinity: mcp", `limpet.dev/max-sessions: "2"`)
	anyOrder := l.expose("any-order", MCP, `limpet.dev/affinity: "header:Mcp-Session-Id,learn-header:Mcp-Session-Id"`)
	plain := l.expose("plain", MCPOverSSE)
	l.addPods(3)
	step := func(name string, run func(*testing.T, *crowd)) {
		passed := t.Run(name, func(t *testing.T) {
			for _, c := range crowds {
				run(t, c)
			}
		})
		if !passed {
			t.FailNow()
		}
	}

	step("sessions spread and hold", func(t *testing.T, c *crowd) {
		if pods := c.open(t, batch); len(pods) < 2 {
			t.Errorf("%s: all sessions are on %v", c.app, pods)
		}
		c.check(t)
	})

	t.Run("without affinity they fail", func(t *testing.T) {
		names := strings.Split("abcdefghijklmnopqrstuvwxyz", "")
		if !slices.ContainsFunc(l.clients.Open(MCPOverSSE, plain, names...), func(a Answer) bool { return a.Error != "" }) {
			t.Error("every session worked, so the other checks show nothing")
		}
		l.clients.Close(MCPOverSSE, names...)
	})

	t.Run("a named value finds the learned pin", func(t *testing.T) {
		c := &crowd{recipe: recipe{app: MCP}, clients: l.clients, addr: anyOrder, pods: map[string]string{}, opened: 1000}
		c.open(t, batch)
		c.check(t)
		l.clients.Close(MCP, c.names()...)
	})

	t.Run("max-sessions counts learned keys", func(t *testing.T) {
		c := &crowd{recipe: recipe{app: MCP}, clients: l.clients, addr: limited, pods: map[string]string{}, opened: 2000}
		each := map[string]int{}
		for i := range 6 {
			for pod := range c.open(t, 1) {
				each[pod]++
			}
			l.awaitSessions(t, "limited", i+1)
		}
		if !maps.Equal(each, map[string]int{"server-0": 2, "server-1": 2, "server-2": 2}) {
			t.Errorf("the pods took %v", each)
		}
		if a := l.clients.Open(MCP, limited, "seventh")[0]; a.Error == "" {
			t.Errorf("%s took a session too many", a.Pod)
		}
		c.leave("server-1")
		l.awaitSessions(t, "limited", 4)
		if pods := c.open(t, 1); !pods["server-1"] {
			t.Errorf("only server-1 has room, and the session went to %v", pods)
		}
		l.clients.Close(MCP, c.names()...)
	})

	l.addPods(2)
	step("through a scale-up", func(t *testing.T, c *crowd) {
		if pods := c.open(t, batch); !pods["server-3"] && !pods["server-4"] {
			t.Errorf("%s: no new session is on a new pod: %v", c.app, pods)
		}
		c.check(t)
	})

	l.kill("server-1")
	l.addPods(1)
	step("through a replaced pod", func(t *testing.T, c *crowd) {
		lost := c.leave("server-1")
		c.join(t, lost)
		c.check(t)
		t.Logf("%s: %d sessions held, and the dead pod's %d began again", c.app, len(c.pods)-len(lost), len(lost))
	})

	step("ending", func(t *testing.T, c *crowd) {
		if c.ends {
			l.awaitSessions(t, string(c.app), len(c.pods))
		}
		for _, a := range l.clients.Close(c.app, c.names()...) {
			if a.Error != "" {
				t.Errorf("%s: closing %s: %s", c.app, a.Name, a.Error)
			}
		}
	})
	step("ended sessions are not counted", func(t *testing.T, c *crowd) {
		if c.ends {
			l.awaitSessions(t, string(c.app), 0)
		}
	})
}
