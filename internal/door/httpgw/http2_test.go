package httpgw_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/test/process"
)

// A wire2 is a raw HTTP/2 client, which sends only what it is told to.
type wire2 struct {
	*http2.Framer
	t       *testing.T
	line    *line
	block   bytes.Buffer
	encoder *hpack.Encoder
}

func dial2(t *testing.T, r *rig, settings ...http2.Setting) *wire2 {
	w := &wire2{t: t, line: dial(t, r.http).send(http2.ClientPreface)}
	w.Framer, w.encoder = http2.NewFramer(w.line, w.line.in), hpack.NewEncoder(&w.block)
	w.AllowIllegalWrites, w.ReadMetaHeaders = true, hpack.NewDecoder(4096, nil)
	process.Check(t, w.WriteSettings(settings...))
	return w
}

func streamWindow(n uint32) http2.Setting {
	return http2.Setting{ID: http2.SettingInitialWindowSize, Val: n}
}

const (
	get2  = ":method GET|:scheme http|:authority a|:path /"
	post2 = ":method POST|:scheme http|:authority a|:path /"
)

// head sends fields that are written as "name value|name value".
func (w *wire2) head(stream uint32, last bool, fields string) *wire2 {
	w.t.Helper()
	w.block.Reset()
	for field := range strings.SplitSeq(fields, "|") {
		name, value, _ := strings.Cut(field, " ")
		process.Check(w.t, w.encoder.WriteField(hpack.HeaderField{Name: name, Value: value}))
	}
	first := w.block.Next(16 << 10)
	process.Check(w.t, w.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: first, EndStream: last, EndHeaders: w.block.Len() == 0}))
	for w.block.Len() > 0 {
		more := w.block.Next(16 << 10)
		process.Check(w.t, w.WriteContinuation(stream, w.block.Len() == 0, more))
	}
	return w
}

// next describes the next frame that is not about settings or windows.
func (w *wire2) next() string {
	w.t.Helper()
	for {
		frame, err := w.ReadFrame()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			w.t.Fatal("no frame came")
		} else if err != nil {
			return "closed"
		}
		end := map[bool]string{true: " end"}[frame.Header().Flags.Has(http2.FlagDataEndStream)]
		switch f := frame.(type) {
		case *http2.MetaHeadersFrame:
			return fmt.Sprintf("%d %s%s", f.StreamID, f.Fields[0].Value, end)
		case *http2.DataFrame:
			return fmt.Sprintf("%d %q%s", f.StreamID, f.Data(), end)
		case *http2.RSTStreamFrame:
			return fmt.Sprintf("%d reset %v", f.StreamID, f.ErrCode)
		case *http2.GoAwayFrame:
			return fmt.Sprintf("goaway %d %v", f.LastStreamID, f.ErrCode)
		case *http2.PingFrame:
			return "ping " + strings.TrimRight(string(f.Data[:]), "\x00")
		}
	}
}

func (w *wire2) want(frames ...string) *wire2 {
	w.t.Helper()
	for _, want := range frames {
		if got := w.next(); !strings.HasPrefix(got, want) {
			w.t.Fatalf("got %.200s, want %s", got, want)
		}
	}
	return w
}

// quiet checks that the door has nothing to send in answer to what it has been sent.
func (w *wire2) quiet() *wire2 {
	w.t.Helper()
	process.Check(w.t, w.WritePing(false, [8]byte{'?'}))
	return w.want("ping ?")
}

func TestHTTP2HeadIsWrittenAsHTTP1(t *testing.T) {
	l := listen(t)
	client := dial2(t, start(t, l.Addr())).head(1, true, get2+"|cookie a=1|x-two-words  padded |host b|cookie b=2|te trailers")
	pod := accept(t, l)
	if got, want := pod.head(), "GET / HTTP/1.1|Host: a|Cookie: a=1; b=2|X-Two-Words: padded|X-"; !strings.HasPrefix(got, want) {
		t.Errorf("the pod got %s, want %s…", got, want)
	}
	pod.send(okHello)
	client.want("1 200", `1 "hello" end`)
}

func TestBadHTTP2RequestsReachNoPodAndSpareTheirConnection(t *testing.T) {
	const malformed = "reset PROTOCOL_ERROR"
	client := dial2(t, start(t, servePod(t, snapshot.HTTP1, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/good" {
			t.Errorf("the pod got %v", r)
		}
	})))
	stream := uint32(1)
	for fields, want := range map[string]string{
		get2 + "|x a\r\nHost: b":                                          malformed,
		get2 + "|x\r\ny 1":                                                malformed,
		get2 + "|x:y 1":                                                   malformed,
		get2 + "|Upper 1":                                                 malformed,
		get2 + "| 1":                                                      malformed,
		get2 + "|transfer-encoding chunked":                               malformed,
		get2 + "|connection x":                                            malformed,
		get2 + "|upgrade websocket":                                       malformed,
		get2 + "|te gzip":                                                 malformed,
		get2 + "|:path /second":                                           malformed,
		get2 + "|:protocol websocket":                                     malformed,
		"x 1|" + get2:                                                     malformed,
		":method GET|:scheme http|:authority a":                           malformed,
		":method GET|:scheme ftp|:authority a|:path /":                    malformed,
		":method GET|:scheme http|:authority a|:path http://b/":           malformed,
		get2 + " HTTP/1.1":                                                "400",
		":method GET /x|:scheme http|:authority a|:path /":                "400",
		":method GET|:scheme http|:authority a/b|:path /":                 "400",
		":method GET|:scheme http|:path /|host a|host b":                  "400",
		get2 + "|content-length 5":                                        "400",
		get2 + "|content-length -1":                                       "400",
		":method CONNECT|:authority a:443":                                "405",
		get2 + "|x " + strings.Repeat("x", 64<<10):                        "431",
		get2 + strings.Repeat("|x "+strings.Repeat("indexed", 400), 1000): "431",
		get2 + strings.Repeat("|x 1", 300):                                "431",
	} {
		if client.head(stream, true, fields).want(fmt.Sprint(stream, " ", want)); want != malformed {
			client.want(fmt.Sprint(stream, ` "limpet: `))
		}
		client.head(stream+2, true, get2+"good").want(fmt.Sprint(stream+2, " 200 end"))
		stream += 4
	}
}

func TestHTTP2BodyMustHaveItsStatedLength(t *testing.T) {
	for _, rest := range []string{"", "cGET /smuggled HTTP/1.1\r\n\r\n"} {
		l := listen(t)
		client := dial2(t, start(t, l.Addr())).head(1, false, post2+"|content-length 3")
		process.Check(t, client.WriteDataPadded(1, false, []byte("ab"), make([]byte, 9)))
		pod := accept(t, l)
		pod.until("||ab")
		process.Check(t, client.WriteData(1, true, []byte(rest)))
		client.want("1 reset PROTOCOL_ERROR")
		pod.wantClosed()
	}
}

func TestHTTP2ConnectionErrors(t *testing.T) {
	r := start(t, listen(t).Addr())
	unfinished := http2.HeadersFrameParam{StreamID: 3, BlockFragment: []byte{0x82}}
	for name, test := range map[string]struct {
		send func(*wire2) error
		want string
	}{
		"data on a new stream": {func(w *wire2) error { return w.WriteData(3, true, nil) }, "PROTOCOL_ERROR"},
		"an even stream":       {func(w *wire2) error { w.head(2, true, get2); return nil }, "PROTOCOL_ERROR"},
		"a push":               {func(w *wire2) error { return w.WriteRawFrame(http2.FramePushPromise, 4, 1, make([]byte, 4)) }, "PROTOCOL_ERROR"},
		"a large frame":        {func(w *wire2) error { return w.WriteData(1, false, make([]byte, 16<<10+1)) }, "FRAME_SIZE_ERROR"},
		"a window too large":   {func(w *wire2) error { return w.WriteWindowUpdate(0, 1<<31-1) }, "FLOW_CONTROL_ERROR"},
		"many settings":        {func(w *wire2) error { return w.WriteSettings(make([]http2.Setting, 65)...) }, "ENHANCE_YOUR_CALM"},
		"an unknown index":     {func(w *wire2) error { return w.WriteRawFrame(http2.FrameHeaders, 4, 3, []byte{0xfe}) }, "COMPRESSION_ERROR"},
		"a ping within a head": {func(w *wire2) error {
			return errors.Join(w.WriteHeaders(unfinished), w.WritePing(false, [8]byte{}))
		}, "PROTOCOL_ERROR"},
		"another stream's continuation": {func(w *wire2) error {
			return errors.Join(w.WriteHeaders(unfinished), w.WriteContinuation(1, true, nil))
		}, "PROTOCOL_ERROR"},
		"endless empty continuations": {func(w *wire2) error {
			err := w.WriteHeaders(unfinished)
			_, more := w.line.Write(bytes.Repeat([]byte{0, 0, 0, byte(http2.FrameContinuation), 0, 0, 0, 0, 3}, 15_000))
			return errors.Join(err, more)
		}, "ENHANCE_YOUR_CALM"},
	} {
		t.Run(name, func(t *testing.T) {
			client := dial2(t, r).head(1, false, post2)
			process.Check(t, test.send(client))
			client.want("goaway 1 "+test.want, "closed")
		})
	}
}

func TestHTTP2ResponseKeepsWithinTheWindows(t *testing.T) {
	l := listen(t)
	client := dial2(t, start(t, l.Addr()), streamWindow(2)).head(1, true, get2)
	pod := accept(t, l)
	pod.head()
	pod.send("HTTP/1.1 200 OK|Transfer-Encoding: chunked||5|hello|0|X-Sum: sum||")
	client.want("1 200", `1 "he"`).quiet()
	process.Check(t, client.WriteSettings(streamWindow(0))) // the window is now -2
	process.Check(t, client.WriteWindowUpdate(1, 3))
	client.want(`1 "l"`).quiet()
	process.Check(t, client.WriteSettings(streamWindow(2)))
	client.want(`1 "lo"`, "1 sum end").quiet()
}

// One stream reads nothing, and the others share a small window of the connection's.
func TestHTTP2StreamsTakeTurns(t *testing.T) {
	data := noise(400_000)
	client := dial2(t, start(t, servePod(t, snapshot.HTTP1, func(w http.ResponseWriter, r *http.Request) {
		for _, err := w.Write(data); err == nil && r.URL.Path == "/endless"; {
			_, err = w.Write(data)
		}
	})), streamWindow(0))
	client.head(1, true, get2).head(3, true, get2+"endless").head(5, true, get2)
	process.Check(t, errors.Join(client.WriteWindowUpdate(3, 1<<30), client.WriteWindowUpdate(5, 1<<30)))
	var got []byte
	for ended := false; !ended; {
		frame, err := client.ReadFrame()
		process.Check(t, err)
		if f, ok := frame.(*http2.DataFrame); ok {
			if f.StreamID == 5 {
				got, ended = append(got, f.Data()...), f.StreamEnded()
			}
			if f.Length > 0 {
				process.Check(t, client.WriteWindowUpdate(0, f.Length))
			}
		}
	}
	if !bytes.Equal(got, data) {
		t.Errorf("got %d other bytes", len(got))
	}
}

// Together the heads are more than a socket may queue.
func TestHTTP2LargeHeadsWaitForASlowReader(t *testing.T) {
	const streams = 128
	var arrived sync.WaitGroup
	arrived.Add(streams)
	client := dial2(t, start(t, servePod(t, snapshot.HTTP1, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Large", strings.Repeat("{", 60_000))
		w.(http.Flusher).Flush()
		arrived.Done()
	})))
	for i := range uint32(streams) {
		client.head(2*i+1, true, get2)
	}
	arrived.Wait()
	for ended := 0; ended < streams; {
		if got := client.next(); strings.HasSuffix(got, " end") {
			ended++
		} else if !strings.HasSuffix(got, " 200") {
			t.Fatalf("got %s after %d responses", got, ended)
		}
	}
}

func TestHTTP2UploadToAStuckPodLeavesRoomForOthers(t *testing.T) {
	stuck := make(chan struct{})
	defer close(stuck)
	r := start(t, servePod(t, snapshot.HTTP1, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/stuck" {
			<-stuck
			return
		}
		n, _ := io.Copy(io.Discard, r.Body)
		_, _ = fmt.Fprint(w, n)
	})).route("h2")
	want(t, r.get("/"), 200, "0")
	go func() {
		if resp, err := r.client.Post(r.url+"/stuck", "", bytes.NewReader(make([]byte, 64<<20))); err == nil {
			_ = resp.Body.Close()
		}
	}()
	for range 8 {
		want(t, r.do(r.request(http.MethodPost, "/", bytes.NewReader(make([]byte, 4<<20)))), 200, strconv.Itoa(4<<20))
	}
}

func TestHTTP2StreamLimitAndRapidResets(t *testing.T) {
	client := dial2(t, start(t, listen(t).Addr()))
	stream := uint32(1)
	for ; stream < 2*128; stream += 2 {
		client.head(stream, true, get2)
	}
	client.head(stream, false, post2).want(fmt.Sprint(stream, " reset REFUSED_STREAM"))
	process.Check(t, client.WriteData(stream, true, []byte("was on its way")))
	client.quiet()

	r := start(t, listen(t).Addr())
	client = dial2(t, r).head(1, true, get2)
	for stream = 3; stream < 6000; stream += 2 {
		process.Check(t, client.head(stream, true, get2).WriteRSTStream(stream, http2.ErrCodeCancel))
		stream += 2
		client.head(stream, true, ":method OPTIONS|:scheme http|:path *") // Limpet's own answers earn it nothing
	}
	for got := ""; !strings.HasSuffix(got, "ENHANCE_YOUR_CALM"); {
		if got = client.next(); got == "closed" {
			t.Fatal("closed without a reason")
		}
	}
	client.quiet() // the open request goes on
}

func TestHTTP2Timeouts(t *testing.T) {
	t.Parallel()
	const short = 500 * time.Millisecond
	r := start(t, servePod(t, snapshot.HTTP1, hello), func(r *rig) {
		r.opts.HeaderTimeout, r.opts.IdleTimeout, r.opts.StallTimeout = 2*short, 4*short, short
	})
	idle, noRoom, noBody := dial2(t, r), dial2(t, r, streamWindow(1)).head(1, true, get2), dial2(t, r).head(1, false, post2)
	slowHead, noSettings := dial2(t, r), dial(t, r.http).send(http2.ClientPreface)
	process.Check(t, slowHead.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: []byte{0x82}}))
	noRoom.want("1 200", `1 "h"`, "1 reset INTERNAL_ERROR")
	noBody.want("1 408", `1 "limpet: `, "1 reset NO_ERROR")
	slowHead.want("goaway 0 NO_ERROR", "closed")
	idle.want("goaway 2147483647 NO_ERROR", "ping", "goaway 0 NO_ERROR", "closed")
	_, _ = noSettings.rest()
}

func TestHTTP2ShutdownLosesNoRequestThatWasOnItsWay(t *testing.T) {
	l := listen(t)
	r := start(t, l.Addr())
	client := dial2(t, r).head(1, true, get2)
	first := accept(t, l)
	done := make(chan error, 1)
	go func() { done <- r.door.Shutdown(t.Context()) }()
	client.want("goaway 2147483647 NO_ERROR").head(3, true, get2).want("ping leaving")
	process.Check(t, client.WritePing(true, [8]byte([]byte("leaving\x00"))))
	client.want("goaway 3 NO_ERROR").head(5, true, get2).quiet()
	for i, pod := range []*line{first, accept(t, l)} {
		pod.head()
		pod.send(okHello)
		client.want(fmt.Sprint(2*i+1, " 200"), fmt.Sprint(2*i+1, ` "hello" end`))
	}
	process.Check(t, client.want("closed").line.Close())
	process.Check(t, await(t, "the shutdown", done))
}

// A gRPC status may come in a trailer after an empty body of stated length.
func TestHTTP2TrailerAfterAnEmptyBody(t *testing.T) {
	dial2(t, start(t, servePod(t, snapshot.H2C, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", "5")
	}), speaking(snapshot.H2C))).head(1, true, get2).want("1 200", "1 5 end")
}

func TestHTTP2RefusalOfHEADHasNoBody(t *testing.T) {
	const head = ":method HEAD|:scheme http|:path /"
	client := dial2(t, start(t, listen(t).Addr()))
	client.head(1, true, head+" x").want("1 400 end")
	client.head(3, true, head+"|x "+strings.Repeat("x", 64<<10)).want("3 431 end").quiet()
}

// The requests are more than the door takes, and neither Limpet's answers nor a pod's are read.
func TestHTTP2RequestsThatStallKeepNobodyOut(t *testing.T) {
	for name, fields := range map[string]string{"own": get2 + " x", "pod": get2 + "large"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			large := noise(200_000)
			r := start(t, servePod(t, snapshot.HTTP1, func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/large" {
					_, _ = w.Write(large)
				}
			}), func(r *rig) { r.opts.MaxConnections, r.opts.StallTimeout = 256, time.Hour })
			for range 3 {
				client := dial2(t, r, streamWindow(0))
				for i := range uint32(128) {
					client.head(2*i+1, true, fields)
				}
				for range 128 {
					client.next()
				}
			}
			process.Eventually(t, "room", func() bool {
				client := dial2(t, r)
				defer client.line.Close()
				return client.head(1, true, get2).next() == "1 200 end"
			})
		})
	}
}
