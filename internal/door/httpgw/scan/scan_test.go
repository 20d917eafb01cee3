package scan

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

// find feeds a body in pieces of that size.
func find(f Finder, body string, size int) string {
	for piece := range slices.Chunk([]byte(body), size) {
		if f.Feed(piece) {
			break
		}
	}
	return string(f.Value())
}

func field(path string) *Field {
	f := new(Field)
	f.Reset(NewPath(strings.Split(path, ".")...))
	return f
}

func expectAtAnyCut(t *testing.T, start func() Finder, body, want string) {
	t.Helper()
	for _, size := range []int{1, 2, 3, 7, len(body) + 1} {
		if got := find(start(), body, size); got != want {
			t.Errorf("%.80q in pieces of %d: got %.40q, want %.40q", body, size, got, want)
		}
	}
}

var documents = []struct{ path, body, want string }{
	{"a.b", `{"x":{"b":"no"},"a":{"c":[1,{"b":"no"}],"b":"yes"}}`, "yes"},
	{"id", `{"messages":[{"content":"\"id\":\"no\" } ] \\"}], "id" : "yes"}`, "yes"},
	{"id", `{"\u0069d":"caf\u00e9\/\ud83d\ude00"}`, "café/😀"},
	{"id", "\xef\xbb\xbf {\"t\":NaN,\"id\":-12.5e3}", "-12.5e3"},
	{"a.1.id", `{"a":[{"id":"no"},{"id":"yes"}]}`, "yes"},
	{"0.0", `[{"0":"yes"}]`, "yes"},
	{"a.2", `{"a":[1,2],"b":3}`, ""},
	{"id", `{"id":"first","id":"second"}`, "first"},
	{"id", `{"id":null}`, ""},
	{"id", `{"id":{"id":"no"}}`, ""},
	{"id", `{"idx":"no","i":"no"}`, ""},
	{"id", `{"id":"cut`, ""},
	{"id", `{"id":12`, ""},
	{"id", `id=7`, ""},
}

func TestAFieldIsFoundWhereverTheBodyIsCut(t *testing.T) {
	for _, c := range documents {
		expectAtAnyCut(t, func() Finder { return field(c.path) }, c.body, c.want)
	}
	long := strings.Repeat("x", 3*MaxValue)
	expectAtAnyCut(t, func() Finder { return field("id") }, `{"`+long+`":1,"id":"`+long+`"}`, long[:MaxValue+1])
}

func TestAFieldAllocatesNothingWhenReused(t *testing.T) {
	f, path := new(Field), NewPath("metadata", "conversation_id")
	body := []byte(`{"messages":[{"content":"a \"b\""}],"metadata":{"conversation_id":"c-7"}}`)
	if n := testing.AllocsPerRun(10, func() { f.Reset(path); f.Feed(body) }); n != 0 || string(f.Value()) != "c-7" {
		t.Errorf("%v allocations found %q", n, f.Value())
	}
}

// decoded is what encoding/json finds at a path of a valid document.
func decoded(body []byte, path []string) string {
	d := json.NewDecoder(bytes.NewReader(body))
	d.UseNumber()
	token, _ := d.Token()
	if len(path) == 0 {
		if number, ok := token.(json.Number); ok {
			return string(number)
		}
		text, _ := token.(string)
		return text
	}
	index, err := strconv.Atoi(path[0])
	for i := 0; (token == json.Delim('{') || token == json.Delim('[')) && d.More(); i++ {
		wanted := err == nil && i == index
		if token == json.Delim('{') {
			name, _ := d.Token()
			wanted = name == path[0]
		}
		var value json.RawMessage
		if _ = d.Decode(&value); wanted {
			return decoded(value, path[1:])
		}
	}
	return ""
}

func FuzzField(f *testing.F) {
	for _, c := range documents {
		f.Add(c.path, c.body, uint8(2))
	}
	f.Fuzz(func(t *testing.T, path, body string, size uint8) {
		got := find(field(path), body, int(size)+1)
		if whole := find(field(path), body, len(body)+1); got != whole {
			t.Fatalf("got %q in pieces, and %q whole", got, whole)
		}
		if json.Valid([]byte(body)) && utf8.ValidString(body) && len(body) < MaxValue {
			if want := decoded([]byte(body), strings.Split(path, ".")); got != want {
				t.Fatalf("got %q, but encoding/json has %q", got, want)
			}
		}
	})
}

func events(lines bool) Finder { return NewEvents(lines, NewPath("id"), NewPath("response", "id")) }

var streams = []struct {
	lines      bool
	body, want string
}{
	{false, ": hello\n\nid: no\nevent: {\"id\":\"no\"}\ndata: {\"id\":\"yes\"}\n\n", "yes"},
	{false, "data: [DONE]\r\n\r\ndata:{\"a\":1,\r\ndata: \"id\":7\r\ndata:}\r\n\r\n", "7"},
	{false, "data: {\"a\":\r\rdata: {\"response\":{\"id\":\"yes\"},\"id\":\"later\"}", "yes"},
	{false, strings.Repeat("data: {}\n\n", MaxEvents-1) + `data: {"id":"yes"}`, "yes"},
	{false, strings.Repeat("data: {}\n\n", MaxEvents) + `data: {"id":"late"}`, ""},
	{true, "{\"a\":1}\n\n{\"id\":\"yes\"}\n", "yes"},
}

func TestAFieldIsFoundInTheFirstEvents(t *testing.T) {
	for _, c := range streams {
		expectAtAnyCut(t, func() Finder { return events(c.lines) }, c.body, c.want)
	}
}

func FuzzEvents(f *testing.F) {
	for _, c := range streams {
		f.Add(c.lines, c.body, uint8(0))
	}
	f.Fuzz(func(t *testing.T, lines bool, body string, size uint8) {
		if got, whole := find(events(lines), body, int(size)+1), find(events(lines), body, len(body)+1); got != whole {
			t.Fatalf("got %q in pieces, and %q whole", got, whole)
		}
	})
}

var texts = []struct{ pattern, body, want string }{
	{"sessionId={key}", "event: endpoint\ndata: /messages?sessionId=a-1\n\n", "a-1"},
	{"sessionId={key}", "?sessionId=&sessionsessionId=a%2Fb+c&x=1", "a/b+c"},
	{"sessionId={key}", "sessionId=last", "last"},
	{`"sid":"{key}"`, `0{"sid":"Lb_o-5","upgrades":[]}`, "Lb_o-5"},
	{"<id>{key}</id>", "<id></id><id>a <b></id>", "a <b>"},
	{"<id>{key}</id>", "<id>cut</i", ""},
	{"id={key}", strings.Repeat(" ", TextWindow-5) + "id=cut ", ""},
}

func TestATextIsFoundNearTheStart(t *testing.T) {
	for _, c := range texts {
		expectAtAnyCut(t, func() Finder { return NewText(c.pattern) }, c.body, c.want)
	}
}

func FuzzText(f *testing.F) {
	for _, c := range texts[:len(texts)-1] {
		f.Add(c.pattern, c.body, uint8(0))
	}
	f.Fuzz(func(t *testing.T, pattern, body string, size uint8) {
		before, after, _ := strings.Cut(pattern, "{key}")
		if before == "" {
			return
		}
		got := find(NewText(pattern), body, int(size)+1)
		if whole := find(NewText(pattern), body, len(body)+1); got != whole {
			t.Fatalf("got %q in pieces, and %q whole", got, whole)
		}
		if got != "" && !strings.Contains(body, "%") && !strings.Contains(body, before+got+after) {
			t.Fatalf("%q is not in the body", got)
		}
	})
}

func FuzzEngineIOClose(f *testing.F) {
	for _, body := range []string{"1", "41\x1e1", "41", "3", "", "1\x1e6"} {
		f.Add(body, uint8(0))
	}
	f.Fuzz(func(t *testing.T, body string, size uint8) {
		var e EngineIOClose
		for piece := range slices.Chunk([]byte(body), int(size)+1) {
			e.Feed(piece)
		}
		packets := strings.Split(body, "\x1e")
		if want := packets[len(packets)-1] == "1" && len(body) <= MaxClosing; e.Found() != want {
			t.Fatalf("got %v", e.Found())
		}
	})
}
