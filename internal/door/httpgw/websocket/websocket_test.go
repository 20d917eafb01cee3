package websocket

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"limpet.dev/limpet/internal/door/httpgw/message"
)

// TestMain seeds the property tests; -rapid.seed=0 asks for a random one.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "6455"); err != nil {
		panic(err)
	}
	m.Run()
}

// build writes a frame. Without a mask it is a server's.
func build(first byte, mask, payload string) []byte {
	b := []byte{first, byte(len(payload))}
	if len(payload) > 0xffff {
		b = binary.BigEndian.AppendUint64([]byte{first, 127}, uint64(len(payload)))
	} else if len(payload) > 125 {
		b = binary.BigEndian.AppendUint16([]byte{first, 126}, uint16(len(payload)))
	}
	if mask == "" {
		return append(b, payload...)
	}
	b[1] |= 0x80
	b = append(b, mask...)
	for i := range len(payload) {
		b = append(b, payload[i]^mask[i%4])
	}
	return b
}

func masked(first byte, payload string) []byte { return build(first, "mask", payload) }

func TestFollowerFindsEveryEnd(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f, inMessage, closed := Follow(), false, false
		for range rapid.IntRange(1, 8).Draw(t, "frames") {
			first := rapid.SampledFrom([]byte{0x81, 0xc2, 0x02, 0x00, 0x80, 0x89, 0x8a, 0x88}).Draw(t, "first")
			size := rapid.SampledFrom([]int{0, 1, 125, 126, 0xffff, 0x10000}).Draw(t, "size")
			rest := build(first, rapid.SampledFrom([]string{"", "mask"}).Draw(t, "mask"), strings.Repeat("\x88", size))
			for cuts := rapid.SliceOfN(rapid.IntRange(1, 9), 0, 4).Draw(t, "cuts"); len(cuts) > 0 && cuts[0] < len(rest); cuts = cuts[1:] {
				if f.Pass(rest[:cuts[0]]); f.Between() || !f.Unfinished() || f.Closed() != closed {
					t.Fatalf("within a frame: %+v", f)
				}
				rest = rest[cuts[0]:]
			}
			n := f.Next(append(rest, 0x81, 0))
			if closed = closed || first == 0x88; first&0x08 == 0 {
				inMessage = first&0x80 == 0
			}
			if n != len(rest) || !f.Between() || f.Unfinished() != inMessage || f.Closed() != closed {
				t.Fatalf("took %d of a frame's last %d bytes: %+v", n, len(rest), f)
			}
		}
	})
}

func TestFollowerGivesUpOnOtherBytes(t *testing.T) {
	for _, data := range []string{"GET / HTTP/1.1", "\x82\x7f\xff\xff\xff\xff\xff\xff\xff\xff"} {
		f := Follow()
		if f.Pass([]byte(data)); f.Framed() || f.Between() || f.Unfinished() {
			t.Errorf("after %q: %+v", data, f)
		}
	}
}

func TestFollowerAllocatesNothing(t *testing.T) {
	f, data := Follow(), bytes.Repeat(masked(0x82, "hello"), 100)
	if n := testing.AllocsPerRun(10, func() { f.Pass(data) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestAppendMessages(t *testing.T) {
	for name, c := range map[string]struct {
		input []byte
		data  string
		first int
		err   error
	}{
		"nothing":         {nil, "", -1, ErrShort},
		"RFC 6455's":      {[]byte("\x81\x85\x37\xfa\x21\x3d\x7f\x9f\x4d\x51\x58"), "Hello", 5, ErrShort},
		"half a frame":    {masked(0x82, "hello")[:9], "hel", -1, ErrShort},
		"fragments":       {slices.Concat(masked(0x02, "he"), masked(0x89, "ping"), masked(0x80, "llo")), "hello", 5, ErrShort},
		"two messages":    {slices.Concat(masked(0x82, "he"), masked(0x82, "llo")), "hello", 2, ErrShort},
		"then a close":    {slices.Concat(masked(0x82, "hi"), masked(0x88, "")), "hi", 2, ErrClosed},
		"no mask":         {build(0x82, "", "hi"), "", -1, errFrame},
		"compressed":      {masked(0xc2, "hi"), "", -1, errFrame},
		"no beginning":    {masked(0x80, "hi"), "", -1, errFrame},
		"two beginnings":  {slices.Concat(masked(0x02, "a"), masked(0x82, "b")), "a", -1, errFrame},
		"a long ping":     {masked(0x89, strings.Repeat("a", 126)), "", -1, errFrame},
		"an unknown kind": {masked(0x83, ""), "", -1, errFrame},
	} {
		if data, first, err := AppendMessages(nil, c.input); string(data) != c.data || first != c.first || !errors.Is(err, c.err) {
			t.Errorf("%s: got %q, %d, %v; want %q, %d, %v", name, data, first, err, c.data, c.first, c.err)
		}
	}
}

func TestHocuspocusDocument(t *testing.T) {
	long := strings.Repeat("n", 300)
	for _, c := range []struct {
		message string
		whole   bool
		name    string
		err     error
	}{
		{"\x04team\x02\x00\x00", true, "team", nil},
		{"\xac\x02" + long, false, long, nil},
		{"\x00\x02", true, "", nil},
		{"\x04tea", false, "", ErrShort},
		{"\xac", false, "", ErrShort},
		{"\x04tea", true, "", errNoDocument},
		{"", true, "", errNoDocument},
		{strings.Repeat("\xff", 11), false, "", errNoDocument},
	} {
		if name, err := HocuspocusDocument([]byte(c.message), c.whole); string(name) != c.name || !errors.Is(err, c.err) {
			t.Errorf("%q: got %q, %v; want %q, %v", c.message, name, err, c.name, c.err)
		}
	}
}

func TestALongReasonIsCutBetweenCharacters(t *testing.T) {
	b := AppendClose(nil, BadGateway, strings.Repeat("é", 100))
	if len(b) != 126 || b[1] != 124 || !utf8.Valid(b[4:]) {
		t.Errorf("got %q", b)
	}
}

func TestAcceptGivesRFC6455sAnswer(t *testing.T) {
	var request message.Header
	request.Add([]byte("sec-websocket-key"), []byte("dGhlIHNhbXBsZSBub25jZQ=="))
	if _, err := Accept(&request, nil); !errors.Is(err, errHandshake) {
		t.Errorf("without a version: %v", err)
	}
	request.Add([]byte(versionField), []byte("13"))
	response, err := Accept(&request, nil)
	if got, _ := response.Get(acceptField); err != nil || string(got) != "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=" {
		t.Errorf("got %q, %v", got, err)
	}
}

// FuzzFrames checks that nothing depends on how the input is cut.
func FuzzFrames(f *testing.F) {
	f.Add(slices.Concat(masked(0x89, "p"), masked(0x02, "\x04te"), masked(0x80, "am"), masked(0x88, "")), uint16(9))
	f.Add(masked(0x82, strings.Repeat("\x7f", 200)), uint16(3))
	f.Fuzz(func(t *testing.T, input []byte, at uint16) {
		part := input[:int(at)%(len(input)+1)]
		whole, pieces := Follow(), Follow()
		whole.Pass(input)
		pieces.Pass(part)
		if pieces.Pass(input[len(part):]); whole != pieces {
			t.Fatalf("whole %+v, in pieces %+v", whole, pieces)
		}

		all, first, err := AppendMessages(nil, input)
		some, early, earlyErr := AppendMessages(nil, part)
		if !bytes.HasPrefix(all, some) || early >= 0 && early != first || !errors.Is(earlyErr, ErrShort) && !errors.Is(err, earlyErr) {
			t.Fatalf("whole %q, %d, %v; its start %q, %d, %v", all, first, err, some, early, earlyErr)
		}
		if name, err := HocuspocusDocument(some, false); err == nil {
			if later, _ := HocuspocusDocument(all, false); !bytes.Equal(name, later) {
				t.Fatalf("the name %q became %q", name, later)
			}
		}
		if pong, size := AnswerPing(nil, input); size > len(input) || len(pong) > size {
			t.Fatalf("%q answers %d bytes", pong, size)
		}
	})
}
