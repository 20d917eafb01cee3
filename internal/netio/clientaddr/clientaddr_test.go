package clientaddr

import (
	"bytes"
	"io"
	"net/netip"
	"strings"
	"testing"
	"testing/iotest"
)

const v2Header = V2Start + "\x21\x11\x00\x0c" + "\xc0\x00\x02\x01" + "\xc0\x00\x02\x02" + "\x00\x07\x00\x50"

func TestReadProxy(t *testing.T) {
	for header, want := range map[string]string{
		"PROXY TCP4 192.0.2.1 192.0.2.2 7 80\r\n":     "192.0.2.1:7",
		"PROXY TCP6 2001:db8::1 2001:db8::2 7 80\r\n": "[2001:db8::1]:7",
		"PROXY UNKNOWN\r\n":                           "invalid AddrPort",
		v2Header:                                      "192.0.2.1:7",
		V2Start + "\x20\x00\x00\x00":                  "invalid AddrPort",
	} {
		for _, r := range []io.Reader{strings.NewReader(header + "data"), iotest.OneByteReader(strings.NewReader(header + "data"))} {
			p, err := ReadProxy(r)
			unread, _ := io.ReadAll(r)
			if err != nil || p.Client.String() != want || string(p.Rest)+string(unread) != "data" {
				t.Errorf("%q: got %+v and %q, %v", header, p, unread, err)
			}
		}
	}
}

func TestReadProxyRefuses(t *testing.T) {
	for input, want := range map[string]string{
		"G":                                 "does not begin with",
		"PROXY " + strings.Repeat("1", 200): "longer than 107",
		"PROXY TCP4 junk\r\n":               "bad PROXY header",
		V2Start + "\x21\x11\xff\xff":        "the limit is 2048",
		v2Header[:20]:                       "EOF",
	} {
		if _, err := ReadProxy(strings.NewReader(input)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", input, err, want)
		}
	}
}

func FuzzReadProxy(f *testing.F) {
	f.Add([]byte("PROXY TCP4 192.0.2.1 192.0.2.2 7 80\r\nGET"))
	f.Add([]byte(v2Header))
	f.Fuzz(func(t *testing.T, data []byte) {
		whole, err := ReadProxy(bytes.NewReader(data))
		slow, slowErr := ReadProxy(iotest.OneByteReader(bytes.NewReader(data)))
		if (err == nil) != (slowErr == nil) || whole.Client != slow.Client {
			t.Errorf("in one read: %v, %v; in many: %v, %v", whole, err, slow, slowErr)
		}
	})
}

func TestTrusted(t *testing.T) {
	trusted, err := ParseTrusted([]string{"10.1.2.3/8", " 192.0.2.1", "::ffff:198.51.100.0/120"})
	if err != nil {
		t.Fatal(err)
	}
	for addr, want := range map[string]bool{"10.9.9.9": true, "::ffff:10.0.0.1": true, "192.0.2.1": true, "192.0.2.2": false, "198.51.100.7": true} {
		if trusted.Contains(netip.MustParseAddr(addr)) != want {
			t.Errorf("%s: want %t", addr, want)
		}
	}
	if _, err := ParseTrusted([]string{"proxy.example.com"}); err == nil || !strings.Contains(err.Error(), "10.0.0.0/8") {
		t.Errorf("got %v", err)
	}
}
