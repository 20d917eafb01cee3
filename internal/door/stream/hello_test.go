package stream

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

// A scripted connection reads a script and keeps what is written.
type scripted struct {
	net.Conn
	script  io.Reader
	written []byte
}

func (c *scripted) Read(b []byte) (int, error) { return c.script.Read(b) }

func (c *scripted) Write(b []byte) (int, error) {
	c.written = append(c.written, b...)
	return len(b), nil
}

func clientHello(name string) []byte {
	conn := &scripted{script: strings.NewReader("")}
	_ = tls.Client(conn, &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake()
	return conn.written[:recordHeader+binary.BigEndian.Uint16(conn.written[3:])]
}

func inRecordsOf(size int, hello []byte) (records []byte) {
	for part := range slices.Chunk(hello[recordHeader:], size) {
		records = append(binary.BigEndian.AppendUint16(append(records, hello[:3]...), uint16(len(part))), part...)
	}
	return records
}

func TestAHelloMayArriveInAnyPieces(t *testing.T) {
	hello := clientHello("Broker-1.Example.com")
	for _, size := range []int{1, 2, 3, 100, maxRecord} {
		records := inRecordsOf(size, hello)
		for _, already := range []int{0, 3, len(records)} {
			name, all := readServerName(iotest.OneByteReader(bytes.NewReader(records[already:])), records[:already])
			if name != "broker-1.example.com" || !bytes.Equal(all, records) {
				t.Errorf("records of %d after %d bytes: got %q and %d of %d bytes", size, already, name, len(all), len(records))
			}
		}
	}
}

func TestWhatIsNoHelloIsLeftAtOnce(t *testing.T) {
	for _, text := range []string{"G", "\x16\x03\x01\xff\xff", "\x16\x03\x01\x00\x00", "\x16\x03\x01\x00\x04\x01\xff\xff\xff", "\x16\x03\x01\x00\x04\x02\x00\x00\x10"} {
		if name, all := readServerName(strings.NewReader("more"), []byte(text)); name != "" || string(all) != text {
			t.Errorf("%q: got %q, and read %q", text, name, all)
		}
	}
	endless := "\x16\x03\x01\x00\x04\x01\x00\xff\x00" + strings.Repeat("\x16\x03\x01\x00\x01x", 1<<16)
	if _, all := readServerName(strings.NewReader(endless), nil); len(all) > 2*maxHello {
		t.Errorf("read %d bytes", len(all))
	}
}

// FuzzServerName holds the parser to crypto/tls, so that a name is never routed as another.
func FuzzServerName(f *testing.F) {
	f.Add(clientHello("a.example.com"), uint8(0))
	f.Add(inRecordsOf(50, clientHello("B.example.com")), uint8(7))
	f.Add(clientHello(""), uint8(200))
	f.Fuzz(func(t *testing.T, data []byte, already uint8) {
		split := min(int(already), len(data))
		from := bytes.NewReader(data[split:])
		name, all := readServerName(from, data[:split])
		if !bytes.Equal(all, data[:len(data)-from.Len()]) {
			t.Fatal("bytes were lost")
		}
		_ = tls.Server(&scripted{script: bytes.NewReader(data)}, &tls.Config{
			GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
				// Go skips warning alerts before and within a hello; no client sends them.
				if want := lowerASCII([]byte(hello.ServerName)); name != want && (name != "" || !bytes.Contains(data, []byte{21})) {
					t.Errorf("got %q, want %q", name, want)
				}
				return nil, io.EOF
			},
		}).Handshake()
	})
}
