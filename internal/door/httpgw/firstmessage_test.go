package httpgw_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/test/process"
)

var (
	hocuspocus = snapshot.Source{Kind: snapshot.Hocuspocus}
	mqttID     = snapshot.Source{Kind: snapshot.MQTT}
	roomQuery  = snapshot.Source{Kind: snapshot.Query, Name: "room"}
)

func keyedBy(sources ...snapshot.Source) func(*rig) {
	return func(r *rig) { r.rule.Backends[0].Policy = snapshot.Policy{Sources: sources, Timeout: time.Hour} }
}

func documentMessage(name string) string { return string(byte(len(name))) + name + "\x02\x00\x00" }

func connectPacket(id string) string {
	return "\x10" + string(byte(12+len(id))) + "\x00\x04MQTT\x04\x02\x00\x3c\x00" + string(byte(len(id))) + id
}

// clientFrame is for payloads of under 126 bytes.
func clientFrame(first byte, payload string) string {
	return string([]byte{first, 0x80 | byte(len(payload))}) + noMask + payload
}

func offering(fields string) string { return strings.TrimSuffix(askWebSocket, "|") + fields + "||" }

// namedEchoes gives the rig pods that answer each message with their name and the message.
func namedEchoes(r *rig) {
	var pods []affinity.Pod
	for i := range 4 {
		name := fmt.Sprint("web-", i)
		pods = append(pods, podAt(name, servePod(r.t, snapshot.HTTP1, func(w http.ResponseWriter, req *http.Request) {
			conn, err := websocket.Accept(w, req, &websocket.AcceptOptions{Subprotocols: []string{"mqtt"}, CompressionMode: websocket.CompressionContextTakeover})
			if err != nil {
				return
			}
			conn.SetReadLimit(-1)
			for err == nil {
				var message []byte
				if _, message, err = conn.Read(req.Context()); err == nil {
					err = conn.Write(req.Context(), websocket.MessageBinary, append([]byte("default/"+name+" "), message...))
				}
			}
		})))
	}
	r.pools["web"].Update(pods)
}

func TestTheFirstMessagePicksThePod(t *testing.T) {
	for name, c := range map[string]struct {
		source       snapshot.Source
		subprotocols []string
		messages     func(key string) []string
	}{
		"hocuspocus":       {hocuspocus, nil, func(key string) []string { return []string{documentMessage(key), documentMessage("another")} }},
		"a large document": {hocuspocus, nil, func(key string) []string { return []string{documentMessage(key) + strings.Repeat("x", 300_000)} }},
		"mqtt":             {mqttID, []string{"other", "mqtt"}, func(key string) []string { return []string{connectPacket(key)} }},
		"mqtt, bytewise":   {mqttID, []string{"mqtt"}, func(key string) []string { return strings.Split(connectPacket(key), "") }},
	} {
		for _, front := range []string{"http1", "portable", "tls"} {
			t.Run(name+"-"+front, func(t *testing.T) {
				ctx := within(t)
				r := start(t, listen(t).Addr(), keyedBy(c.source), namedEchoes, func(r *rig) { r.wrap = front == "portable" }).route(front)
				for i := range 16 {
					key := fmt.Sprint("team/doc", i%8)
					conn := r.dialWebSocket(ctx, "/", websocket.DialOptions{Subprotocols: c.subprotocols, CompressionMode: websocket.CompressionContextTakeover})
					if c.source == mqttID && conn.Subprotocol() != "mqtt" {
						t.Fatalf("the subprotocol is %q", conn.Subprotocol())
					}
					for _, message := range c.messages(key) {
						process.Check(t, conn.Write(ctx, websocket.MessageBinary, []byte(message)))
					}
					for _, message := range c.messages(key) {
						_, echo, err := conn.Read(ctx)
						pin, pinned := r.pools["web"].Lookup(affinity.ValueKey([]byte(key)))
						if err != nil || !pinned || string(echo) != pin.Pod+" "+message {
							t.Fatalf("%s is pinned to %q, and got %.50q, %v", key, pin.Pod, echo, err)
						}
					}
					process.Check(t, conn.Close(websocket.StatusNormalClosure, ""))
				}
			})
		}
	}
}

func TestThePodGetsTheHandshakeAndFramesThatTheClientSent(t *testing.T) {
	l := listen(t)
	r := start(t, l.Addr(), endable, keyedBy(hocuspocus))
	client := dial(t, r.http).send(offering("Cookie: a=b|Sec-WebSocket-Protocol: token, b|Sec-WebSocket-Extensions: permessage-deflate"))
	if head := client.head(); !strings.Contains(head, "Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=|") || !strings.Contains(head, "Protocol: token|") || strings.Contains(head, "deflate") {
		t.Fatalf("the client got %q", head)
	}
	client.send(clientFrame(0x8a, "") + clientFrame(0x89, "early"))
	client.wantBytes("\x8a\x05early")
	frames := clientFrame(0x02, "\x03d") + clientFrame(0x89, "within") + clientFrame(0x80, "oc!")
	for i := range len(frames) {
		client.send(frames[i : i+1])
	}
	pod := accept(t, l)
	if head := pod.head(); !strings.Contains(head, "Cookie: a=b|") || !strings.Contains(head, "Protocol: token, b|") || strings.Contains(head, "deflate") {
		t.Fatalf("the pod got %q", head)
	}
	pod.send("HTTP/1.1 103 Early Hints||" + isWebSocket + "\x81\x02hi")
	pod.wantBytes(frames)
	client.wantBytes("\x81\x02hi")

	endings["removal"](r)
	client.wantClose(1012)
}

func TestABadOpeningIsClosedAndReachesNoPod(t *testing.T) {
	for name, c := range map[string]struct {
		frames string
		edit   func(*rig)
		code   int
		reason string
	}{
		"no mask":       {"\x82\x01a", nil, 1002, "not masked"},
		"compressed":    {clientFrame(0xc2, "a"), nil, 1002, "extension"},
		"half a name":   {clientFrame(0x82, "\x09doc") + clientFrame(0x82, "and more"), nil, 1007, "Hocuspocus"},
		"not CONNECT":   {clientFrame(0x82, "\x30\x00"), keyedBy(mqttID), 1007, "CONNECT"},
		"endless":       {clientFrame(0x02, "") + strings.Repeat(clientFrame(0x00, ""), 3000), nil, 1009, "16 KiB"},
		"a long name":   {"\x82\xfe\x23\x2a" + noMask + "\xa8\x46" + strings.Repeat("n", 9000), nil, 1008, "longer than"},
		"silence":       {"", func(r *rig) { r.opts.HeaderTimeout = 2 * time.Second }, 1008, "in time"},
		"a close":       {clientsClose, nil, 1000, ""},
		"no ready pods": {clientFrame(0x82, documentMessage("doc")), func(r *rig) { r.pools["web"].Update(nil) }, 1013, "no ready pod"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t, servePod(t, snapshot.HTTP1, func(http.ResponseWriter, *http.Request) { t.Error("a pod was asked") }), keyedBy(hocuspocus), func(r *rig) {
				if c.edit != nil {
					c.edit(r)
				}
			})
			client := dial(t, r.http).send(offering("Sec-WebSocket-Protocol: mqtt"))
			client.head()
			if reason := client.send(c.frames).wantClose(c.code); !strings.Contains(reason, c.reason) {
				t.Errorf("the reason is %q", reason)
			}
			client.wantClosed()
		})
	}
}

func TestAPodsRefusalBecomesACloseCode(t *testing.T) {
	agreeing := strings.TrimSuffix(isWebSocket, "|")
	for answer, code := range map[string]int{
		"HTTP/1.1 403 No|Content-Length: 2||no":        1008,
		"HTTP/1.1 503 Busy|Content-Length: 0||":        1013,
		"HTTP/1.1 200 OK|Transfer-Encoding: chunked||": 1014,
		"nonsense||": 1014,
		agreeing + "Sec-WebSocket-Extensions: permessage-deflate||": 1014,
		agreeing + "Sec-WebSocket-Protocol: other||":                1014,
	} {
		l := listen(t)
		client := dial(t, start(t, l.Addr(), keyedBy(hocuspocus)).http).send(askWebSocket + clientFrame(0x82, documentMessage("doc")))
		pod := accept(t, l)
		pod.head()
		pod.send(answer).wantClosed()
		client.head()
		client.wantClose(code)
		client.wantClosed()
	}
}

func TestLimpetAcceptsOnlyWhereItNeedsTheFirstMessage(t *testing.T) {
	l := listen(t)
	for _, c := range []struct {
		request string
		sources []snapshot.Source
	}{
		{strings.Replace(askWebSocket, "/", "/?room=a", 1), []snapshot.Source{roomQuery, hocuspocus}},
		{askWebSocket, []snapshot.Source{mqttID}},
		{askUpgrade, []snapshot.Source{hocuspocus}},
		{getRoot, []snapshot.Source{hocuspocus}},
	} {
		client := dial(t, start(t, l.Addr(), keyedBy(c.sources...)).http).send(c.request)
		pod := accept(t, l)
		pod.head()
		pod.send(okHello)
		want(t, client.response(), 200, "hello")
	}
	r := start(t, l.Addr(), keyedBy(roomQuery, hocuspocus))
	want(t, dial(t, r.http).send(askWebSocket).response(), 101, "")
	want(t, dial(t, r.http).send(strings.Replace(askWebSocket, "13", "12", 1)).response(), 400, "*")
}

func TestGuardsAnswerBeforeLimpetAccepts(t *testing.T) {
	r := start(t, listen(t).Addr(), keyedBy(hocuspocus), func(r *rig) {
		r.rule.Filters.Guard = &snapshot.Guard{Basic: &snapshot.BasicAuth{Challenge: "Basic"}}
	})
	want(t, dial(t, r.http).send(askWebSocket).response(), 401, "*")
}

func TestClientsWithoutAFirstMessageLoseTheirSlots(t *testing.T) {
	t.Parallel()
	r := start(t, servePod(t, snapshot.HTTP1, hello), keyedBy(hocuspocus), func(r *rig) { r.opts.MaxConnections, r.opts.HeaderTimeout = 1, time.Hour })
	silent := dial(t, r.http).send(askWebSocket)
	silent.head()
	process.Eventually(t, "a slot", func() bool { return dial(t, r.http).send(getRoot).response().StatusCode == http.StatusOK })
	silent.wantClosed()
}
