package http1_test

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"limpet.dev/limpet/internal/door/httpgw/http1"
	"limpet.dev/limpet/internal/door/httpgw/message"
)

// The differential tests hold that whatever this package accepts, net/http reads the
// same way, both as it came and as it is written again. This package may refuse more.

func seed(f *testing.F, messages ...string) {
	for _, m := range messages {
		f.Add([]byte(strings.ReplaceAll(m, "|", "\r\n")), uint8(len(m)%7))
	}
}

// readBody feeds the decoder step bytes at a time, as a socket might.
func readBody(b *http1.Body, input []byte, step uint8) (body, rest []byte, ok bool) {
	for have := 0; ; {
		data, used, err := b.Next(input[:have])
		body, input, have = append(body, data...), input[used:], have-used
		switch {
		case err != nil:
			return body, input, errors.Is(err, io.EOF)
		case len(data) > 0:
		case have == len(input):
			return body, nil, b.EndsAtClose()
		default:
			have = min(have+int(step)+1, len(input))
		}
	}
}

func appendBody(wire, body []byte, chunked bool, trailer message.Header) []byte {
	if !chunked {
		return append(wire, body...)
	}
	if len(body) > 0 {
		wire = http1.AppendChunk(wire, body)
	}
	return http1.AppendLastChunk(wire, trailer)
}

// sameMessage compares what follows a head. net/http has limits and dislikes of its
// own in chunks, so it may refuse the original; it may never read another body.
func sameMessage(t *testing.T, original bool, ours message.Header, theirs http.Header, body, rest []byte, theirBody io.Reader, in io.Reader) {
	t.Helper()
	for _, f := range ours {
		if name := string(f.Name); !f.Is("Trailer") && !slices.Contains(theirs.Values(name), string(f.Value)) {
			t.Fatalf("%s is %q, and for net/http %q", name, f.Value, theirs.Values(name))
		}
	}
	got, err := io.ReadAll(theirBody)
	if err != nil && original && bytes.HasPrefix(body, got) {
		return
	}
	if left, _ := io.ReadAll(in); err != nil || !bytes.Equal(got, body) || !bytes.Equal(left, rest) {
		t.Fatalf("body %q then %q, and for net/http %q (%v) then %q", body, rest, got, err, left)
	}
}

// beyondSyntax reports whether net/http objects to something that is for the rules or the pod to judge.
func beyondSyntax(err error) bool {
	return strings.HasPrefix(err.Error(), "parse ") || strings.Contains(err.Error(), "bad trailer key")
}

// spellsLengthTwoWays is net/http refusing 5 beside 05, which are one length.
func spellsLengthTwoWays(err error) bool {
	return strings.Contains(err.Error(), "multiple Content-Length")
}

func FuzzRequest(f *testing.F) {
	seed(f,
		"GET /a?b HTTP/1.1|Host: a|Cookie: 0123456789\tabcdefgh\xff||GET",
		"GET http://b:80?x HTTP/1.0|Connection: keep-alive, x|X: 1||",
		"OPTIONS * HTTP/1.1|Host: [::1]|Connection: Upgrade|Upgrade: websocket||",
		"POST / HTTP/1.1|Host: a|Content-Length: 3|Content-Length: 3|Expect: 100-continue||abcdef",
		"POST / HTTP/1.1|Host: a|Transfer-Encoding: chunked|Trailer: A||3;x=y|abc|A|0123456789|0|A: b||next",
		"POST / HTTP/1.1|Host: a|Transfer-Encoding: chunked|Content-Length: 4||0||",
	)
	f.Fuzz(func(t *testing.T, input []byte, step uint8) {
		size, _ := http1.HeadSize(input, 0)
		var req http1.Request
		if size == 0 || req.Parse(input[:size]) != nil {
			return
		}
		for seen := range size {
			if again, _ := http1.HeadSize(input, seen); again != size || http1.CheckStart(input[:seen]) != nil {
				t.Fatalf("after %d bytes the head has size %d, not %d, or is refused", seen, again, size)
			}
		}
		decoder := http1.Sized(req.ContentLength)
		if req.ContentLength < 0 {
			decoder = http1.Chunked()
		}
		whole, _ := decoder.Check(input[size:])
		body, rest, ok := readBody(&decoder, input[size:], step)
		if ok != whole {
			t.Fatalf("whole at once: %v; in pieces: %v", whole, ok)
		}
		if !ok {
			return
		}
		rewritten := append(appendBody(req.Append(nil), body, req.ContentLength < 0, decoder.Trailer), rest...)
		for i, wire := range [][]byte{input, rewritten} {
			in := bufio.NewReaderSize(bytes.NewReader(wire), len(wire))
			theirs, err := http.ReadRequest(in)
			if err != nil && (beyondSyntax(err) || i == 0 && spellsLengthTwoWays(err)) {
				continue
			}
			if err != nil {
				t.Fatalf("net/http refuses %q: %v", wire, err)
			}
			if theirs.Method != string(req.Method) || theirs.Host != string(req.Host) || theirs.ContentLength != req.ContentLength ||
				theirs.RequestURI[0] == '/' && theirs.RequestURI != string(req.Path)+string(req.Query) {
				t.Fatalf("%q is %+v, and for net/http %+v", wire, req, theirs)
			}
			sameMessage(t, i == 0, req.Header, theirs.Header, body, rest, theirs.Body, in)
		}
	})
}

func FuzzResponse(f *testing.F) {
	seed(f,
		"HTTP/1.1 200 OK|Content-Length: 2|Keep-Alive: timeout=5, max=9||abc",
		"HTTP/1.0 404\nServer: x\n\nuntil the end",
		"HTTP/1.1 304 Not Modified|Content-Length: 9||next",
		"HTTP/1.1 204 |Transfer-Encoding: chunked||next",
		"HTTP/1.1 101 Switching|Connection: upgrade|Upgrade: x||data",
		"HTTP/1.1 200 OK|Transfer-Encoding: chunked|Connection: close||1|a|00|Grpc-Status: 0||next",
	)
	f.Fuzz(func(t *testing.T, input []byte, step uint8) {
		size, _ := http1.HeadSize(input, 0)
		var resp http1.Response
		if size == 0 || resp.Parse(input[:size]) != nil {
			return
		}
		var req http1.Request
		req.Method = []byte([]string{"GET", "HEAD"}[step/128])
		decoder := resp.Body(&req)
		body, rest, ok := readBody(&decoder, input[size:], step)
		if !ok {
			return
		}
		rewritten := append(appendBody(resp.Clone().Append(nil), body, resp.Chunked && resp.HasBody(&req), decoder.Trailer), rest...)
		for i, wire := range [][]byte{input, rewritten} {
			in := bufio.NewReaderSize(bytes.NewReader(wire), len(wire))
			theirs, err := http.ReadResponse(in, &http.Request{Method: string(req.Method)})
			if err != nil && (beyondSyntax(err) || i == 0 && spellsLengthTwoWays(err)) {
				continue
			}
			if err != nil || theirs.StatusCode != resp.Status {
				t.Fatalf("%q is %+v, and for net/http %+v (%v)", wire, resp, theirs, err)
			}
			sameMessage(t, i == 0, resp.Header, theirs.Header, body, rest, theirs.Body, in)
		}
	})
}
