package native

import (
	"slices"
	"strings"
	"testing"

	"limpet.dev/limpet/internal/model/snapshot"
)

func TestSourcesAreReadAsWritten(t *testing.T) {
	for text, kinds := range map[string][]snapshot.SourceKind{
		"path:/docs/{key...}":                     {snapshot.Path},
		"host,jwt:tenant":                         {snapshot.HostName, snapshot.JWT},
		"json:previous_response_id,learn-json:id": {snapshot.JSON, snapshot.LearnJSON},
		`jwt:https://example\.com/org`:            {snapshot.JWT},
		"learn-text:<id>{key}</id>":               {snapshot.LearnText},
		"header:X-Tenant+query:room":              {snapshot.Header, snapshot.Query},
		"host+client-ip+json:a.b":                 {snapshot.HostName, snapshot.ClientIP, snapshot.JSON},
		"path:/c++/{key},header:A+B":              {snapshot.Path, snapshot.Header},
		"socket.io,mqtt,hocuspocus":               {snapshot.Query, snapshot.LearnText, snapshot.MQTT, snapshot.Hocuspocus},
	} {
		sources, p := ParseSources(text)
		var got []snapshot.SourceKind
		for _, s := range sources {
			for _, part := range s.Parts() {
				got = append(got, part.Kind)
			}
		}
		if p != nil || !slices.Equal(got, kinds) || snapshot.Describe(sources) != text {
			t.Errorf("%s gives the kinds %v, described as %s: %v", text, got, snapshot.Describe(sources), p)
		}
	}
	if got := snapshot.FieldNames(`https://example\.com/org.id`); !slices.Equal(got, []string{"https://example.com/org", "id"}) {
		t.Errorf("got %q", got)
	}
}

func TestABadSourceSaysHowToFixIt(t *testing.T) {
	for text, want := range map[string]string{
		"socketio":                         `the nearest is "socket.io"`,
		"jsn:a.b":                          `the nearest is "json:a.b"`,
		"query:a+qeury:room":               `the nearest is "query:room"`,
		"jwt":                              "write jwt:CLAIM",
		"json:$.user":                      "json:metadata.user",
		"json:items[0]":                    "json:items.0.id",
		"learn-json:a..b":                  "is not a field",
		"json:" + strings.Repeat("a", 300): "at most 256",
		"learn-text:sessionId":             "learn-text:sessionId={key}",
		"learn-text:{key}":                 "after its start",
		"path:/{key...}/x":                 "{key...} as its last",
		"path:/{key}/{key...}":             "{key...} as its last",
		"host+cookie":                      `"cookie" cannot be joined`,
		"mqtt+host":                        `"mqtt" cannot be joined`,
		"host+learn-header:X":              "cannot be joined",
		"host+host+host+host+host":         "at most 4",
	} {
		if _, p := ParseSources(text); p == nil || !strings.Contains(p.Cause+" "+p.Fix, want) {
			t.Errorf("%.40s: got %+v, want %q", text, p, want)
		}
	}
}

func FuzzSources(f *testing.F) {
	for _, seed := range []string{"mcp,host+json:a\\.b", "path:/a+b/{key...}", "learn-text:a={key};, jwt:x"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		sources, p := ParseSources(text)
		if p != nil {
			return
		}
		for _, s := range sources {
			if parts := s.Parts(); len(parts) > maxJoined || len(parts) > 1 && slices.ContainsFunc(parts, snapshot.Source.Learns) {
				t.Errorf("%q gives %v", text, parts)
			}
		}
	})
}
