package httpgw_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/clientaddr"
	"limpet.dev/limpet/test/process"
)

// loginPod stands in for a server with NTLM: "hello USER" gets a challenge, "proof USER"
// on the same connection logs that in, and so does "ticket USER" at once, as with Kerberos.
// It answers with the connection's user.
func loginPod() http.HandlerFunc {
	var mu sync.Mutex
	challenged, users := map[string]string{}, map[string]string{}
	return func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		conn, offer := r.RemoteAddr, "NTLM"
		switch words := append(strings.Fields(r.Header.Get("Authorization")), "", "", ""); {
		case words[1] == "hello":
			challenged[conn], users[conn], offer = words[2], "", words[0]+" challenge"
		case words[1] == "ticket", words[1] == "proof" && challenged[conn] == words[2]:
			users[conn] = words[2]
		}
		if users[conn] == "" {
			w.Header().Set("WWW-Authenticate", offer)
			w.WriteHeader(http.StatusUnauthorized)
		}
		_, _ = io.WriteString(w, users[conn])
	}
}

func (r route) with(fields ...string) *http.Response {
	r.t.Helper()
	req := r.request(http.MethodGet, "/", nil)
	for i := 0; i < len(fields); i += 2 {
		req.Header.Add(fields[i], fields[i+1])
	}
	return r.do(req)
}

func (r route) logIn(scheme, user string, fields ...string) {
	r.t.Helper()
	want(r.t, r.with(append(fields, "Authorization", scheme+" hello "+user)...), 401, "")
	want(r.t, r.with(append(fields, "Authorization", scheme+" proof "+user)...), 200, user)
}

func TestALoginIsNeverAnotherClients(t *testing.T) {
	everyRoute(t, func(t *testing.T, open opener) {
		r := open(loginPod())
		for _, scheme := range []string{"NTLM", "negotiate"} {
			want(t, r.with("Authorization", scheme+" ticket ali"), 200, "ali")
			for range 10 {
				want(t, dial(t, r.http).send(getRoot).response(), 401, "")
			}
		}
	})
}

func TestALoginLastsAsLongAsItsClientsConnection(t *testing.T) {
	for _, protocol := range []snapshot.BackendProtocol{snapshot.HTTP1, snapshot.HTTP1TLS} {
		first := servePod(t, protocol, loginPod())
		r := start(t, first, speaking(protocol))
		// Without affinity, requests take these in turn.
		r.pools["web"].Update([]affinity.Pod{podAt("web-0", first), podAt("web-1", servePod(t, protocol, loginPod()))})
		var clients []route
		for i := range 6 {
			clients = append(clients, r.route("http1"))
			want(t, clients[i].with("Authorization", fmt.Sprint("NTLM hello user", i)), 401, "")
		}
		for i, c := range clients {
			want(t, c.with("Authorization", fmt.Sprint("NTLM proof user", i)), 200, fmt.Sprint("user", i))
		}
		for i, c := range clients {
			for range 3 {
				want(t, c.get("/"), 200, fmt.Sprint("user", i))
			}
		}
	}
}

func TestALoginEndsWithItsClient(t *testing.T) {
	const challenge = "HTTP/1.1 401 Unauthorized|WWW-Authenticate: NTLM abc|Content-Length: 0||"
	for _, front := range []string{"http1", "h2c"} {
		l := listen(t)
		r := start(t, l.Addr()).route(front)
		req := r.request(http.MethodGet, "/", nil)
		req.Header.Set("Authorization", "NTLM abc")
		left := make(chan error, 1)
		go func() {
			_, err := r.client.Do(req)
			left <- err
		}()
		pod := accept(t, l)
		pod.head()
		pod.send(challenge)
		process.Check(t, await(t, "the challenge", left))
		closed := make(chan error, 1)
		go func() { _, err := pod.in.ReadByte(); closed <- err }()
		process.Eventually(t, "the pod's connection to close", func() bool {
			r.client.CloseIdleConnections()
			return len(closed) > 0
		})
		if err, ok := (<-closed).(net.Error); ok && err.Timeout() { //nolint:errorlint // as read
			t.Errorf("%s: the connection stayed open", front)
		}
	}
}

// One connection from a proxy carries the requests of many users.
func TestALoginThroughAProxyServesOneRequest(t *testing.T) {
	trusting := func(r *rig) { r.opts.Trusted = clientaddr.Trusted{netip.MustParsePrefix("127.0.0.0/8")} }
	for name, c := range map[string]struct {
		front  string
		edit   func(*rig)
		fields []string
	}{
		"trusted":         {"http1", trusting, nil},
		"not trusted":     {"http1", func(*rig) {}, []string{"X-Forwarded-For", "192.0.2.1"}},
		"known by Via":    {"http1", func(*rig) {}, []string{"Via", "1.1 cache"}},
		"speaking HTTP/2": {"h2", func(*rig) {}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, servePod(t, snapshot.HTTP1, loginPod()), c.edit).route(c.front)
			for _, user := range []string{"ali", "bo"} {
				r.logIn("NTLM", user, c.fields...)
				want(t, r.with(c.fields...), 401, "")
				want(t, r.with(append(c.fields, "Authorization", "NTLM nonsense")...), 401, "")
			}
		})
	}
	t.Run("handshakes that overlap", func(t *testing.T) {
		r := start(t, servePod(t, snapshot.HTTP1, loginPod()), trusting).route("http1")
		users := map[string]string{"ali": "192.0.2.1", "bo": "192.0.2.2", "cy": "192.0.2.3"}
		for user, addr := range users {
			want(t, r.with("X-Forwarded-For", addr, "Authorization", "NTLM hello "+user), 401, "")
		}
		for user, addr := range users {
			want(t, r.with("X-Forwarded-For", addr, "Authorization", "NTLM proof "+user), 200, user)
		}
	})
}

func TestALoginAtTheAuthServiceIsNeverAnotherClients(t *testing.T) {
	auth := servePod(t, snapshot.HTTP1, loginPod())
	r := start(t, servePod(t, snapshot.HTTP1, hello), askingAt(auth)).route("http1")
	want(t, r.with("Authorization", "Negotiate ticket ali"), 200, "hello")
	want(t, dial(t, r.http).send(getRoot).response(), 401, "*")
}

func askingAt(auth net.Addr) func(*rig) {
	return func(r *rig) {
		r.rule.Filters.Guard = &snapshot.Guard{External: &snapshot.ExternalAuth{
			Method: http.MethodGet, Host: auth.String(), Target: snapshot.Template{{Text: "/"}}, Loopback: true,
		}}
	}
}
