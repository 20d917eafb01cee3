package apps

import (
	"bytes"
	"encoding/json"
	"net/http"

	"limpet.dev/limpet/test/process"
)

// Clients is a process that holds stock clients, one for each session.
type Clients struct {
	t    process.T
	addr string
}

// An Answer is how one session fared.
type Answer struct {
	Name, Pod, Error string
	// Drops counts the times that its WebSocket was closed under it, and CloseCode is the first one's code.
	Drops, CloseCode int
}

// StartClients starts the process.
func StartClients(t process.T) *Clients {
	t.Helper()
	return &Clients{t, process.Start(t, "node", script(t, "clients.js")).WaitFor(`listening on (\S+)`)[1]}
}

// Open begins a session for each name, all at once, and asks each for its pod.
func (c *Clients) Open(app App, addr string, names ...string) []Answer {
	c.t.Helper()
	return c.post(order{"open", app, addr, names})
}

// Ask has each session ask its server, through the application, which pod it is.
func (c *Clients) Ask(app App, names ...string) []Answer {
	c.t.Helper()
	return c.post(order{Verb: "ask", App: app, Names: names})
}

// Close ends sessions as their protocol does.
func (c *Clients) Close(app App, names ...string) []Answer {
	c.t.Helper()
	return c.post(order{Verb: "close", App: app, Names: names})
}

type order struct {
	Verb  string   `json:"verb"`
	App   App      `json:"app"`
	Addr  string   `json:"addr"`
	Names []string `json:"names"`
}

func (c *Clients) post(o order) (answers []Answer) {
	c.t.Helper()
	if len(o.Names) == 0 {
		return nil
	}
	body, err := json.Marshal(o)
	process.Check(c.t, err)
	response, err := http.Post("http://"+c.addr, "application/json", bytes.NewReader(body))
	process.Check(c.t, err)
	defer response.Body.Close()
	process.Check(c.t, json.NewDecoder(response.Body).Decode(&answers))
	return answers
}
