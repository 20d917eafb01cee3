//go:build lab && linux

package apps

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"

	"limpet.dev/limpet/test/chart"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

// A headersLab has pods that answer as each request tells them to, and note what their WebSockets bring.
type headersLab struct {
	*lab
	stops map[string]func()

	mu     sync.Mutex
	events map[string][]string // by room
}

func newHeadersLab(t *testing.T) *headersLab {
	l := &headersLab{lab: &lab{t: t, cluster: cluster.Start(t), pods: map[string]pod{}}, stops: map[string]func(){}, events: map[string][]string{}}
	install := chart.New(t, l.cluster, "limpet")
	install.Flags = []string{"--control=127.0.0.1:0"}
	for name, annotations := range map[string]string{
		"rooms": `limpet.dev/affinity: "query:room", limpet.dev/app-headers: "true"`,
		"shop":  `limpet.dev/affinity: cookie, limpet.dev/app-headers: "true", limpet.dev/max-sessions: "2"`,
	} {
		l.cluster.Apply(fmt.Sprintf(`
apiVersion: v1
kind: Service
metadata: {name: %s, annotations: {%s}}
spec: {selector: {app: server}, ports: [{port: %s, targetPort: 8080}]}
`, name, annotations, mqttPort))
		l.route(name, name, "/", "")
		l.services = append(l.services, name)
	}
	for i := range 3 {
		l.startPod(fmt.Sprint("app-", i))
	}
	for range 3 {
		l.replicas = append(l.replicas, install.StartReplica())
	}
	l.awaitReady(t, 3)
	return l
}

func (l *headersLab) startPod(name string) {
	ip, _ := cluster.NextPodIPs()
	listener, err := net.Listen("tcp", netip.AddrPortFrom(ip, 8080).String())
	process.Check(l.t, err)
	server := &http.Server{ReadHeaderTimeout: process.Patience, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { l.serve(name, w, r) })}
	go func() { _ = server.Serve(listener) }()
	l.stops[name] = func() { _ = server.Close() }
	l.t.Cleanup(l.stops[name])
	l.pods[name] = pod{Pod: l.cluster.AddPod(cluster.PodSpec{
		Name: name, Labels: map[string]string{"app": "server"}, IPs: []netip.Addr{ip}, NoEcho: true,
	})}
}

// serve answers with the fields that the request has in Say and in Say-POD.
func (l *headersLab) serve(pod string, w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Pod", pod)
	w.Header().Set("Told", r.Header.Get("Limpet-Affinity"))
	for _, field := range slices.Concat(r.Header.Values("Say"), r.Header.Values("Say-"+pod)) {
		name, value, _ := strings.Cut(field, ": ")
		w.Header().Add(name, value)
	}
	room := r.URL.Query().Get("room")
	if r.Header.Get("Upgrade") == "" || w.Header().Get("Limpet-Replay") != "" {
		return
	}
	l.note(room, pod+" accepts")
	socket, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer func() { _ = socket.CloseNow() }()
	for {
		_, message, err := socket.Read(l.t.Context())
		if err != nil {
			return
		}
		l.note(room, pod+" reads "+string(message))
	}
}

func (l *headersLab) note(room, event string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.events[room] = append(l.events[room], event)
}

func (l *headersLab) eventsOf(room string) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.events[room])
}

func (l *headersLab) awaitReady(t *testing.T, pods int) {
	t.Helper()
	for _, r := range l.replicas {
		for _, service := range l.services {
			line := fmt.Sprintf(`limpet_pool_pods{pool="default/%s",state="ready"} %d`, service, pods)
			process.Eventually(t, r.Name+" reports "+line, func() bool { return r.Reports(line) })
		}
	}
}

// A visit is how one request fared.
type visit struct {
	status int
	pod    string
	told   string // Limpet-Affinity, with N for its epoch
	epoch  int64
	header http.Header
}

var epochMember = regexp.MustCompile(`epoch=(\d+)`)

func visitOf(t *testing.T, response *http.Response) visit {
	t.Helper()
	for name := range response.Header {
		if strings.HasPrefix(name, "Limpet-") && name != "Limpet-Error" {
			t.Errorf("the client got %s", name)
		}
	}
	told := response.Header.Get("Told")
	v := visit{status: response.StatusCode, pod: response.Header.Get("Pod"), told: epochMember.ReplaceAllString(told, "epoch=N"), header: response.Header}
	if m := epochMember.FindStringSubmatch(told); m != nil {
		v.epoch, _ = strconv.ParseInt(m[1], 10, 64) // the pattern admits only digits
	}
	return v
}

func headerOf(fields []string) http.Header {
	h := http.Header{}
	for _, field := range fields {
		name, value, _ := strings.Cut(field, ": ")
		h.Add(name, value)
	}
	return h
}

func (l *headersLab) get(t *testing.T, replica int, service, room string, fields ...string) visit {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+l.replicas[replica].HTTP+"/?room="+room, nil)
	process.Check(t, err)
	request.Host, request.Header = service+".example.com", headerOf(fields)
	response, err := (&http.Client{Timeout: process.Patience}).Do(request)
	process.Check(t, err)
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	process.Check(t, err)
	return visitOf(t, response)
}

func (l *headersLab) dial(ctx context.Context, replica int, room string, fields ...string) (*websocket.Conn, *http.Response, error) {
	return websocket.Dial(ctx, "ws://"+l.replicas[replica].HTTP+"/?room="+room, &websocket.DialOptions{Host: "rooms.example.com", HTTPHeader: headerOf(fields)})
}

func (l *headersLab) movePin(t *testing.T, replica int, room, to string) {
	t.Helper()
	process.Run(t, process.Limpet(t), "pins", "move", "--control", l.replicas[replica].Listening("control"), "default/rooms", "--key", room, "--to", to)
}

// wantArrival checks a session's first request at a pod, and then that every replica tells that pod the same.
func (l *headersLab) wantArrival(t *testing.T, first visit, pod, told string, after int64, again func(replica int) visit) {
	t.Helper()
	if first.pod != pod || first.told != told || first.epoch <= after {
		t.Fatalf("%q was told %q with epoch %d; want %s, %q and an epoch above %d", first.pod, first.told, first.epoch, pod, told, after)
	}
	_, rest, _ := strings.Cut(told, ",")
	for i := range l.replicas {
		if v := again(i); v.pod != pod || v.told != "state=held,"+rest || v.epoch != first.epoch {
			t.Errorf("replica %d told %q %q with epoch %d; the first request told %s %q with epoch %d", i, v.pod, v.told, v.epoch, pod, told, first.epoch)
		}
	}
}

func podAfter(pod string) string { return fmt.Sprint("app-", (pod[len(pod)-1]-'0'+1)%3) }

func movedFrom(pod string) string { return fmt.Sprintf("state=moved, epoch=N, from=%q", pod) }

func replayAt(from, to string) string { return fmt.Sprintf("Say-%s: Limpet-Replay: pod=%q", from, to) }

func TestTheApplicationsHeadersAtThreeReplicas(t *testing.T) {
	const isNew = "state=new, epoch=N"
	l := newHeadersLab(t)
	// arrives sends a room's next request to one replica. Any pod will do if none is named.
	arrives := func(t *testing.T, replica int, room, pod, told string, after int64, fields ...string) visit {
		t.Helper()
		first := l.get(t, replica, "rooms", room, fields...)
		if pod == "" {
			pod = first.pod
		}
		l.wantArrival(t, first, pod, told, after, func(i int) visit { return l.get(t, i, "rooms", room) })
		return first
	}

	t.Run("a replay raises the epoch", func(t *testing.T) {
		v := arrives(t, 0, "replayed", "", isNew, 0)
		for i := range 6 {
			v = arrives(t, i%3, "replayed", podAfter(v.pod), movedFrom(v.pod), v.epoch, replayAt(v.pod, podAfter(v.pod)))
		}
	})

	t.Run("a release ends the session", func(t *testing.T) {
		v := arrives(t, 0, "released", "", isNew, 0)
		for i := range 6 {
			l.get(t, i%3, "rooms", "released", "Say: Limpet-Release: ?1")
			v = arrives(t, (i+1)%3, "released", "", isNew, v.epoch)
		}
	})

	t.Run("a claim takes only what is free", func(t *testing.T) {
		for i := range 9 {
			room, pod := fmt.Sprint("claimed-", i), fmt.Sprint("app-", i/3)
			claim := func(pod string) string { return fmt.Sprintf("Say: Limpet-Claim: %q;pod=%q", room, pod) }
			maker := l.get(t, i%3, "rooms", "", claim(pod))
			l.get(t, (i+1)%3, "rooms", "", claim(podAfter(pod)))
			told := isNew
			if maker.pod == pod { // it knows of its own claim
				told = "state=held, epoch=N"
			}
			v := arrives(t, (i+2)%3, room, pod, told, 0)

			l.get(t, i%3, "rooms", room, fmt.Sprintf("Say: Limpet-Release: %q", room), claim(podAfter(pod)))
			arrives(t, (i+1)%3, room, podAfter(pod), movedFrom(pod), v.epoch)
		}
	})

	t.Run("pins move creates a pin", func(t *testing.T) {
		for i := range 3 {
			room, pod := fmt.Sprint("made-", i), "app-1"
			l.movePin(t, i, room, pod)
			v := arrives(t, (i+1)%3, room, pod, isNew, 0)
			l.movePin(t, i, room, "app-2")
			arrives(t, i, room, "app-2", movedFrom(pod), v.epoch)
		}
	})

	for _, mover := range []string{"operator", "replay"} {
		t.Run("old WebSockets close first: "+mover, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), process.Patience)
			defer cancel()
			room := "socket-" + mover
			old, response, err := l.dial(ctx, 0, room)
			process.Check(t, err)
			defer func() { _ = old.CloseNow() }()
			before := visitOf(t, response)
			from, to := before.pod, podAfter(before.pod)

			var fields []string
			if mover == "replay" {
				fields = append(fields, replayAt(from, to))
			} else {
				l.movePin(t, 2, room, to)
			}
			closed := make(chan error, 1)
			go func() {
				// A new connection that did not wait would overtake this message.
				time.Sleep(200 * time.Millisecond)
				_ = old.Write(ctx, websocket.MessageText, []byte("the last")) // the pod's events show a failure
				_, _, err := old.Read(ctx)
				closed <- err
			}()
			next, response, err := l.dial(ctx, 2, room, fields...)
			process.Check(t, err)
			defer func() { _ = next.CloseNow() }()
			if err := <-closed; websocket.CloseStatus(err) != websocket.StatusServiceRestart {
				t.Errorf("the old connection ended with %v, want the code 1012", err)
			}
			if got, want := l.eventsOf(room), []string{from + " accepts", from + " reads the last", to + " accepts"}; !slices.Equal(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
			l.wantArrival(t, visitOf(t, response), to, movedFrom(from), before.epoch, func(i int) visit { return l.get(t, i, "rooms", room) })
		})
	}

	t.Run("max-sessions counts the cookies of all replicas", func(t *testing.T) {
		open := func(replica int) (v visit, cookie string) {
			v = l.get(t, replica, "shop", "")
			pair, _, _ := strings.Cut(v.header.Get("Set-Cookie"), ";")
			cookie = "Cookie: " + pair
			l.wantArrival(t, v, v.pod, isNew, 0, func(i int) visit { return l.get(t, i, "shop", "", cookie) })
			return v, cookie
		}
		each := map[string]int{}
		var last visit
		var cookie string
		for i := range 6 {
			last, cookie = open(i % 3)
			each[last.pod]++
		}
		if !maps.Equal(each, map[string]int{"app-0": 2, "app-1": 2, "app-2": 2}) {
			t.Errorf("the pods took %v", each)
		}
		for i := range l.replicas {
			if v := l.get(t, i, "shop", ""); v.status != http.StatusServiceUnavailable || v.header.Get("Limpet-Error") != "pods-full" {
				t.Errorf("at replica %d a seventh session got %d from %q", i, v.status, v.pod)
			}
		}
		l.awaitSessions(t, "shop", 6)
		l.get(t, 0, "shop", "", cookie, "Say: Limpet-Release: ?1")
		if v, _ := open(1); v.pod != last.pod {
			t.Errorf("only %s has room, and the session went to %s", last.pod, v.pod)
		}
	})

	t.Run("a pod's restart raises the epoch", func(t *testing.T) {
		v := arrives(t, 0, "restarted", "", isNew, 0)
		l.pods[v.pod].SetReady(false)
		l.awaitReady(t, 2)
		l.pods[v.pod].SetReady(true)
		l.awaitReady(t, 3)
		v = arrives(t, 1, "restarted", v.pod, "state=held, epoch=N", v.epoch)

		l.pods[v.pod].Remove()
		l.stops[v.pod]()
		l.awaitReady(t, 2)
		l.startPod(v.pod)
		l.awaitReady(t, 3)
		arrives(t, 2, "restarted", v.pod, movedFrom(v.pod), v.epoch)
	})
}
