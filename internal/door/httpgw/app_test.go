package httpgw_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/test/process"
)

func withAppHeaders(r *rig) {
	r.rule.Backends[0].AppHeaders = true
	r.pools["web"].SetEpochs(true)
}

// obedient answers with the fields that the request's header Say-POD or Say has, and shows what it was told.
func obedient(w http.ResponseWriter, req *http.Request) {
	w.Header().Set("Told", strings.Join(req.Header.Values("Limpet-Affinity"), " and "))
	for _, f := range append(req.Header.Values("Say"), req.Header.Values("Say-"+w.Header().Get("Pod"))...) {
		name, value, _ := strings.Cut(f, ": ")
		w.Header().Add(name, value)
	}
	if req.FormValue("early") == "" || w.Header().Get("Limpet-Replay") == "" {
		digest(w, req)
	}
}

var epochs = regexp.MustCompile(`epoch=\d+`)

// wantTold returns the epoch, which stands as N in the text.
func wantTold(t *testing.T, resp *http.Response, text string) (epoch int64) {
	t.Helper()
	told := resp.Header.Get("Told")
	if podOf(t, resp); epochs.ReplaceAllString(told, "epoch=N") != text {
		t.Fatalf("the pod was told %q, want %q", told, text)
	}
	_, _ = fmt.Sscanf(epochs.FindString(told), "epoch=%d", &epoch)
	return epoch
}

func (r *rig) setState(name string, state affinity.State) {
	var pods []affinity.Pod
	for _, m := range r.pools["web"].Members() {
		if pods = append(pods, *m.Pod()); m.Name() == "default/"+name {
			pods[len(pods)-1].State = state
		}
	}
	r.pools["web"].Update(pods)
}

func nextPod(name string) string { return fmt.Sprint("web-", (name[len(name)-1]-'0'+1)%3) }

func TestAPodIsToldWhatASessionIsToIt(t *testing.T) {
	r := startPods(t, snapshot.HTTP1, obedient, withAffinity("query:room"), withAppHeaders).route("http1")
	wantTold(t, r.send(http.MethodGet, "/", nil, "Limpet-Affinity: state=held"), "")
	first := wantTold(t, r.get("/?room=7"), "state=new, epoch=N")
	held := wantTold(t, r.get("/?room=7"), "state=held, epoch=N")
	pod := r.pinned("7")
	r.setState(pod, affinity.Draining)
	wantTold(t, r.get("/?room=7"), "state=held, epoch=N, draining")
	r.setState(pod, affinity.NotReady)
	moved := wantTold(t, r.get("/?room=7"), fmt.Sprintf("state=moved, epoch=N, from=%q", pod))
	if held != first || moved <= first {
		t.Fatalf("the epochs are %d, %d and %d", first, held, moved)
	}
}

func TestAFailedDialIsInWhatTheNextPodIsTold(t *testing.T) {
	r := startPods(t, snapshot.HTTP1, obedient, withAffinity("query:room"), withAppHeaders).route("http1")
	closed, pool := listen(t), r.pools["web"]
	process.Check(t, closed.Close())
	pool.Update([]affinity.Pod{podAt("dead", closed.Addr()), *pool.Members()[0].Pod()})
	pool.Learn(t.Context(), affinity.ValueKey([]byte("7")), pool.ByLabel("dead"), 0)
	if told := r.get("/?room=7").Header.Get("Told"); !strings.HasPrefix(told, "state=moved") || !strings.HasSuffix(told, `from="dead"`) {
		t.Fatalf("the pod was told %q", told)
	}
}

func TestTheHeadersNeverPassBetweenClientAndPod(t *testing.T) {
	const all = "Limpet-Affinity: a|limpet_affinity: a|LIMPET.CLAIM: a|limpet-claim: a|Limpet_Release: a|Limpet-Release: b|Limpet_Replay: a|Limpet-Replay: elsewhere=?0|Other: 1|"
	check := func(t *testing.T, what, got string) {
		t.Helper()
		if strings.Contains(strings.ToLower(got), "limpet") || !strings.Contains(got, "Other: 1") {
			t.Errorf("%s is %q", what, got)
		}
	}
	for name, edit := range map[string]func(*rig){"annotated": withAppHeaders, "plain": func(*rig) {}} {
		t.Run(name, func(t *testing.T) {
			l := listen(t)
			r := start(t, l.Addr(), edit)
			client, pod := dial(t, r.http).send(postChunked+all+"|0|"+all+"|"), accept(t, l)
			check(t, "the request", pod.head())
			check(t, "its trailer", pod.head())
			pod.send("HTTP/1.1 103 Early Hints|" + all + "|HTTP/1.1 200 OK|Transfer-Encoding: chunked|" + all + "|0|" + all + "|")
			for _, what := range []string{"the hints", "the response", "its trailer"} {
				check(t, what, client.head())
			}
			client.send(strings.TrimSuffix(askWebSocket, "|") + all + "|") // it takes the same connection to the pod
			check(t, "the upgrade", pod.head())
			pod.send(strings.TrimSuffix(isWebSocket, "|") + all + "|")
			check(t, "the 101", client.head())
		})
	}
	eachProtocol(t, func(t *testing.T, open func(http.HandlerFunc, ...func(*rig)) route) {
		lines := func(h http.Header) string {
			var text strings.Builder
			_ = h.Write(&text)
			return text.String()
		}
		r := open(func(w http.ResponseWriter, req *http.Request) {
			_, _ = io.Copy(io.Discard, req.Body)
			check(t, "the request", lines(req.Header))
			if req.Trailer.Get("Limpet-Claim") != "" {
				t.Errorf("the trailer is %v", req.Trailer)
			}
			w.Header()["Limpet_Claim"], w.Header()["Limpet-Claim"], w.Header()["Other"] = []string{"a"}, []string{"a"}, []string{"1"}
			w.(http.Flusher).Flush()
			w.Header()[http.TrailerPrefix+"Limpet-Release"], w.Header()[http.TrailerPrefix+"Other"] = []string{"a"}, []string{"1"}
		}, withAffinity("query:room"))
		req := r.request(http.MethodPost, "/", io.MultiReader(strings.NewReader("body")))
		req.Header, req.Trailer = http.Header{"Limpet_affinity": {"a"}, "Limpet-Affinity": {"a"}, "Other": {"1"}}, http.Header{"Limpet-Claim": {"a"}}
		resp := r.do(req)
		podOf(t, resp)
		check(t, "the response", lines(resp.Header))
		check(t, "its trailer", lines(resp.Trailer))
		r.wantPin("a", "") // the Service has not asked for the headers
	})
}

func TestPodsClaimAndRelease(t *testing.T) {
	eachProtocol(t, func(t *testing.T, open func(http.HandlerFunc, ...func(*rig)) route) {
		r := open(obedient, withAffinity("query:room"), withAppHeaders, limitedTo(10))
		say := func(path string, fields ...string) string {
			t.Helper()
			for i := range fields {
				fields[i] = "Say: " + fields[i]
			}
			return podOf(t, r.send(http.MethodGet, path, nil, fields...))
		}
		podOf(t, r.send(http.MethodGet, "/", nil, `Limpet-Claim: "forged"`))
		r.wantPin("forged", "")

		own := say("/", `Limpet-Claim: "own"`)
		r.wantPin("own", own)
		other := nextPod(own)
		say("/?room=own", fmt.Sprintf(`Limpet-Claim: "given";pod=%q, "nowhere";pod="web-9"`, other))
		r.wantPin("nowhere", "")
		wantTold(t, r.get("/?room=given"), "state=new, epoch=N")
		r.awaitSessions(2)

		say("/?room=own", `Limpet-Release: "given"`, `Limpet-Claim: "given"`) // it is not this pod's
		r.wantPin("given", other)
		say("/?room=given", `Limpet-Release: "given"`, fmt.Sprintf(`Limpet-Claim: "given";pod=%q`, own))
		r.wantPin("given", own)
		say("/?room=own", `Limpet-Release: ?1, "given"`)
		r.wantPin("own", "")
		r.wantPin("given", "")
		r.awaitSessions(0)

		wantRefusal(t, r.send(http.MethodGet, "/", nil, `Say: Limpet-Claim: "open`), http.StatusBadGateway, "bad-app-header")
	})
}

func TestARoomThatIsGivenAwayMovesAndTheAnswerArrivesWhole(t *testing.T) {
	for _, release := range []string{`"7"`, "?1"} {
		rest := make(chan struct{})
		r := startPods(t, snapshot.HTTP1, func(w http.ResponseWriter, req *http.Request) {
			if obedient(w, req); req.Header.Get("Say") != "" {
				w.(http.Flusher).Flush()
				select {
				case <-rest:
				case <-req.Context().Done():
				}
			}
		}, withAffinity("query:room"), withAppHeaders).route("http1")
		from := podOf(t, r.get("/?room=7"))
		gives := r.send(http.MethodGet, "/?room=7", nil, "Say: Limpet-Release: "+release, fmt.Sprintf(`Say: Limpet-Claim: "7";pod=%q`, nextPod(from)))
		next := r.get("/?room=7")
		close(rest)
		podOf(t, gives)
		wantTold(t, next, fmt.Sprintf("state=moved, epoch=N, from=%q", from))
		r.wantPin("7", nextPod(from))
		r.awaitSessions(1)
	}
}

func TestACookiesSessionIsReplayedAndReleased(t *testing.T) {
	r := startPods(t, snapshot.HTTP1, obedient, withAffinity("cookie"), withAppHeaders, func(r *rig) { r.rule.Backends[0].Policy.Cookie.Name = "s" }).route("http1")
	first := r.get("/")
	from := podOf(t, first)
	moved := r.send(http.MethodGet, "/", nil, "Cookie: s="+first.Cookies()[0].Value, "Say-"+from+": Limpet-Replay: elsewhere")
	wantTold(t, moved, fmt.Sprintf("state=moved, epoch=N, from=%q", from))
	cookie := "Cookie: s=" + moved.Cookies()[0].Value
	last := r.send(http.MethodGet, "/", nil, cookie, "Say: Limpet-Release: ?1")
	if pod := podOf(t, last); pod == from || pod != moved.Header.Get("Pod") || last.Cookies()[0].MaxAge >= 0 {
		t.Fatalf("the session left %s for %s, and then %s set %v", from, moved.Header.Get("Pod"), pod, last.Cookies())
	}
	r.awaitSessions(0)
}

func TestAReplayBringsTheWholeRequestToTheNextPod(t *testing.T) {
	eachProtocol(t, func(t *testing.T, open func(http.HandlerFunc, ...func(*rig)) route) {
		r := open(obedient, withAffinity("query:room,json:id"), withAppHeaders)
		for _, c := range []struct {
			path string
			body []byte
		}{
			{"/?room=k0-0", nil}, {"/?room=k0-0", []byte("short")}, {"/?room=k0-0", padded(0, 900_000)},
			{"/?room=k0-0&early=1", padded(0, 100_000)}, {"/", padded(0, 0)}, {"/", padded(200_000, 200_000)},
		} {
			key := "k0-0"
			if len(c.body) > 400_000 && c.path == "/" {
				key = "k200000-200000"
			}
			for _, body := range []io.Reader{bytes.NewReader(c.body), io.MultiReader(bytes.NewReader(c.body))} {
				from := podOf(t, r.get("/?room="+key))
				resp := r.send(http.MethodPost, c.path, body, fmt.Sprintf("Say-%s: Limpet-Replay: pod=%q", from, nextPod(from)))
				want(t, resp, http.StatusOK, digestOf(c.body))
				r.wantPin(key, nextPod(from))
				if told := resp.Header.Get("Told"); resp.Header.Get("Pod") != nextPod(from) || !strings.HasPrefix(told, "state=moved") {
					t.Fatalf("%s answered, and was told %q", resp.Header.Get("Pod"), told)
				}
			}
		}
	})
}

func TestReplaysThatCannotBeMade(t *testing.T) {
	r := startPods(t, snapshot.HTTP1, obedient, withAffinity("query:room"), withAppHeaders).route("h2c")
	from := podOf(t, r.get("/?room=7"))
	wantRefusal(t, r.send(http.MethodGet, "/?room=7", nil, `Say: Limpet-Replay: pod="web-9"`), http.StatusServiceUnavailable, "replay-failed")
	r.wantPin("7", from)

	large := padded(1<<20, 0)
	for _, body := range []io.Reader{bytes.NewReader(large), io.MultiReader(bytes.NewReader(large))} {
		resp := r.send(http.MethodPost, "/?room=7", body, fmt.Sprintf("Say: Limpet-Replay: pod=%q", nextPod(from)))
		wantRefusal(t, resp, http.StatusServiceUnavailable, "replay-too-large")
		from = nextPod(from)
		r.wantPin("7", from)
	}
	wantRefusal(t, r.send(http.MethodGet, "/?room=7", nil, "Say: Limpet-Replay: elsewhere"), http.StatusServiceUnavailable, "replay-failed")
}

func TestOldConnectionsAreClosedBeforeTheNewPodHearsOfTheSession(t *testing.T) {
	oldPod, newPod := listen(t), listen(t)
	r := start(t, oldPod.Addr(), withAffinity("host"), withAppHeaders)
	member := dial(t, r.http).send(askWebSocket)
	old := accept(t, oldPod)
	old.head()
	old.send(isWebSocket)
	member.head()
	r.pools["web"].Update([]affinity.Pod{podAt("web-0", oldPod.Addr()), podAt("web-1", newPod.Addr())})

	visitor, refusing := dial(t, r.http).send(askWebSocket), accept(t, oldPod)
	refusing.head()
	refusing.send("HTTP/1.1 409 Conflict|Limpet-Replay: elsewhere|Content-Length: 0||")
	member.wantClose(1012)
	member.send(clientFrame(0x81, "last words") + clientsClose)
	old.wantBytes(clientFrame(0x81, "last words") + clientsClose)

	fresh := accept(t, newPod) // the old pod's time to answer has passed
	if open := r.pools["web"].ByLabel("web-0").Connections(); open != 0 {
		t.Errorf("the old pod still has %d connections", open)
	}
	if head := fresh.head(); !strings.Contains(head, "Limpet-Affinity: state=moved") || !strings.Contains(head, "Upgrade: websocket") {
		t.Errorf("the new pod got %q", head)
	}
	fresh.send(isWebSocket)
	if head := visitor.head(); !strings.HasPrefix(head, "HTTP/1.1 101") {
		t.Errorf("the visitor got %q", head)
	}
}
