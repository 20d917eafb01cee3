package mqtt

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strings"
	"testing"
)

const (
	v31  = "\x00\x06MQIsdp\x03\x02\x00\x3c"
	v311 = "\x00\x04MQTT\x04\x02\x00\x3c"
	v5   = "\x00\x04MQTT\x05\x02\x00\x3c"
)

func counted(s string) string { return string(binary.AppendUvarint(nil, uint64(len(s)))) + s }
func text(s string) string    { return string(binary.BigEndian.AppendUint16(nil, uint16(len(s)))) + s }
func connect(s string) string { return "\x10" + counted(s) }

var packets = map[string]struct {
	bytes, id string
	err       error
}{
	"3.1":                     {connect(v31 + text("lamp")), "lamp", nil},
	"3.1.1":                   {"\x10\x10\x00\x04MQTT\x04\x02\x00\x3c\x00\x04lamp", "lamp", nil},
	"5":                       {connect(v5 + "\x00" + text("lamp")), "lamp", nil},
	"5 with properties":       {connect(v5 + counted("\x26"+text("k")+text(strings.Repeat("v", 300))) + text("lamp")), "lamp", nil},
	"a bridge":                {connect("\x00\x04MQTT\x84\x02\x00\x3c" + text("edge")), "edge", nil},
	"an empty id":             {connect(v311 + text("")), "", nil},
	"a large will":            {connect(v311 + text("lamp") + strings.Repeat("w", 2*MaxPrefix)), "lamp", nil},
	"an id at the limit":      {connect(v311 + text(strings.Repeat("i", MaxPrefix-16))), strings.Repeat("i", MaxPrefix-16), nil},
	"an id past the limit":    {connect(v311 + text(strings.Repeat("i", MaxPrefix-15))), "", ErrTooLong},
	"large properties":        {connect(v5 + counted(strings.Repeat("p", MaxPrefix)) + text("lamp")), "", ErrTooLong},
	"HTTP":                    {"GET / HTTP/1.1\r\n", "", ErrNotConnect},
	"TLS":                     {"\x16\x03\x01", "", ErrNotConnect},
	"another name":            {connect("\x00\x04AMQP\x04\x02\x00\x3c" + text("lamp")), "", ErrNotConnect},
	"another version":         {connect("\x00\x04MQTT\x06\x02\x00\x3c" + text("lamp")), "", ErrNotConnect},
	"a length of five bytes":  {"\x10\x80\x80\x80\x80\x01", "", ErrNotConnect},
	"an id beyond the packet": {connect(v311+"\x00\x05lamp") + "\x30", "", ErrNotConnect},
}

func TestClientID(t *testing.T) {
	for name, p := range packets {
		if id, err := ClientID([]byte(p.bytes)); string(id) != p.id || !errors.Is(err, p.err) {
			t.Errorf("%s: got %.40q and %v, want %.40q and %v", name, id, err, p.id, p.err)
		}
	}
}

// Wherever the bytes are cut, the answer is to wait, or else it is the final one.
func FuzzClientID(f *testing.F) {
	for _, p := range packets {
		f.Add([]byte(p.bytes))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		want, wantErr := ClientID(data)
		decided := false
		for n := range len(data) + 1 {
			id, err := ClientID(data[:n])
			if errors.Is(err, ErrShort) && !decided && n < MaxPrefix {
				continue
			}
			if decided = true; errors.Is(err, ErrShort) || !errors.Is(err, wantErr) || !bytes.Equal(id, want) {
				t.Fatalf("%d bytes give %.40q and %v, but all give %.40q and %v", n, id, err, want, wantErr)
			}
		}
	})
}
