package tunnel

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"testing"
	"time"
)

func TestReadFrameRefusesWhatIsNotSPDY3(t *testing.T) {
	for name, input := range map[string]string{
		"version 2":    "\x80\x02\x00\x06\x00\x00\x00\x04\x00\x00\x00\x01",
		"no id":        "\x80\x03\x00\x06\x00\x00\x00\x00",
		"kind 0":       "\x80\x03\x00\x00\x00\x00\x00\x04\x00\x00\x00\x01",
		"cut short":    "\x80\x03\x00\x03\x00\x00\x00\x08\x00\x00\x00\x01",
		"half of head": "\x00\x00\x00",
	} {
		if f, err := readFrame(bufio.NewReader(bytes.NewReader([]byte(input)))); err == nil {
			t.Errorf("%s: read %+v", name, f)
		}
	}
}

// A server answers for each stream from a goroutine of its own, so a pod that speaks
// first can fill the read-ahead before the error stream has had its reply.
func TestDataMayComeBeforeTheSecondReply(t *testing.T) {
	greeting := bytes.Repeat([]byte("limpet"), readAhead)
	sent := appendControl(nil, replyFrame, false, []byte{0, 0, 0, 3})
	sent = appendControl(appendData(sent, 3, true, greeting), replyFrame, false, []byte{0, 0, 0, 1})
	socket, server := net.Pipe()
	defer server.Close()
	go func() {
		_, _ = server.Read(make([]byte, maxMessage))
		go func() { _, _ = io.Copy(io.Discard, server) }()
		_, _ = server.Write(appendData(sent, 1, true, nil))
	}()
	l := newLink(socket, socket)
	l.start(time.Hour)
	ctx, cancel := context.WithTimeout(t.Context(), openTimeout)
	defer cancel()
	conn, err := l.connect(ctx, 80)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, greeting) {
		t.Errorf("read %d of %d bytes, then %v", len(got), len(greeting), err)
	}
}

// Whatever a server sends, a connection ends, with no more data than was sent.
func FuzzServerFrames(f *testing.F) {
	reply := func(b []byte, id byte) []byte { return appendControl(b, replyFrame, false, []byte{0, 0, 0, id}) }
	accepted := reply(reply(nil, 1), 3)
	f.Add(appendData(appendData(bytes.Clone(accepted), 3, true, []byte("hello")), 1, true, nil))
	f.Add(appendControl(appendData(bytes.Clone(accepted), 1, false, []byte("no")), resetFrame, false, []byte{0, 0, 0, 3, 0, 0, 0, 5}))
	f.Add(reply(appendPing(bytes.Clone(accepted), 2), 3))
	f.Fuzz(func(t *testing.T, sent []byte) {
		socket, _ := net.Pipe()
		l := newLink(struct {
			io.Reader
			io.Writer
		}{bytes.NewReader(sent), io.Discard}, socket)
		c := l.newConn()
		l.start(time.Hour)
		defer c.Close()
		if got, _ := io.ReadAll(c); len(got) > len(sent) {
			t.Errorf("read %d bytes of %d", len(got), len(sent))
		}
	})
}
