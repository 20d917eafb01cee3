package compile

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/model/snapshot"
)

func TestAnIngressOverridesItsService(t *testing.T) {
	result := Compile(setOf(t,
		serviceDoc("default/web", "limpet.dev/on-failure: fail, limpet.dev/placement: least-sessions, limpet.dev/max-sessions: '7'",
			"sessionAffinity: ClientIP, sessionAffinityConfig: {clientIP: {timeoutSeconds: 60}}, ports: [{port: 80}]"),
		ingressDoc("default/a", "", rulesFor("a.example.com", "/")),
		ingressDoc("default/b", `limpet.dev/affinity: "path:/rooms/{key}/, header: X-Room,cookie", limpet.dev/on-failure: "wait:5",
  limpet.dev/affinity-timeout: 2h, limpet.dev/cookie: "sid; max-age=3600; SameSite=none; Secure; Partitioned"`, rulesFor("b.example.com", "/")),
	), allClasses)
	expectFindings(t, result.Findings)
	want := []snapshot.Policy{{
		Sources: []snapshot.Source{{Kind: snapshot.ClientIP}}, Timeout: time.Minute, OnFailure: affinity.FailOnFailure,
		// Browsers hold cookies under the default name, so it must never change.
		Cookie: snapshot.Cookie{Name: "limpet-82b3ade9d0", Path: "/", HTTPOnly: true, Idle: time.Minute},
	}, {
		Sources: []snapshot.Source{{Kind: snapshot.Path, Name: "/rooms/{key}"}, {Kind: snapshot.Header, Name: "X-Room"}, {Kind: snapshot.IssuedCookie}},
		Timeout: 2 * time.Hour, OnFailure: affinity.WaitOnFailure, Wait: 5 * time.Second,
		Cookie: snapshot.Cookie{Name: "sid", Path: "/", HTTPOnly: true, MaxAge: time.Hour, Idle: 2 * time.Hour, SameSite: "None", Secure: true, Partitioned: true},
	}}
	for i, host := range result.Snapshot.Site.Hosts {
		if diff := cmp.Diff(want[i], host.Rules[0].Backends[0].Policy); diff != "" {
			t.Error(diff)
		}
	}
	if got := result.Snapshot.Services[0].Balance; got != (affinity.Balance{Placement: affinity.LeastSessions, MaxSessions: 7}) {
		t.Errorf("got %+v", got)
	}
}

func TestABadAnnotationSaysHowToFixIt(t *testing.T) {
	for annotation, want := range map[string]string{
		`limpet.dev/afinity: cookie`:                      "the nearest is limpet.dev/affinity",
		`limpit.dev/affinity: cookie`:                     "the nearest is limpet.dev/affinity",
		`limpet.io/affinity: cookie`:                      "the nearest is limpet.dev/affinity",
		`limpet.dev/pod-host: x`:                          "move it to the Ingress",
		`limpet.dev/affinity: ClientIP`:                   `the nearest is "client-ip"`,
		`limpet.dev/affinity: "haeder:X-User"`:            `the nearest is "header:X-User"`,
		`limpet.dev/affinity: header`:                     "write header:NAME",
		`limpet.dev/affinity: "header:X User"`:            "not a valid name",
		`limpet.dev/affinity: "path:/rooms"`:              "{key} as one whole segment",
		`limpet.dev/affinity: "none,cookie"`:              "write it alone",
		`limpet.dev/affinity-timeout: "-3h"`:              "30s or 3h",
		`limpet.dev/on-failure: mvoe`:                     `the nearest is "move"`,
		`limpet.dev/on-failure: "wait:1h"`:                "up to 10m",
		`limpet.dev/placement: least`:                     "hash, least-sessions",
		`limpet.dev/max-sessions: "0"`:                    "positive whole number",
		`limpet.dev/cookie: "my id"`:                      "not a valid cookie name",
		`limpet.dev/cookie: "id=1"`:                       "write only its name",
		`limpet.dev/cookie: "id; Path=/\r\nX: y"`:         "not a valid cookie path",
		`limpet.dev/cookie: "id; MaxAge=5"`:               `the nearest is "Max-Age"`,
		`limpet.dev/cookie: "__secure-id"`:                `add "; Secure"`,
		`limpet.dev/cookie: "__HOST-id; Secure; Path=/a"`: "browsers refuse",
		`limpet.dev/cookie: "id; SameSite=None"`:          `add "; Secure"`,
		`limpet.dev/cookie: ` + strings.Repeat("x", 5000): "within 4096",
	} {
		result := Compile(setOf(t, serviceDoc("x/web", annotation, "sessionAffinity: ClientIP")), allClasses)
		if expectFindings(t, result.Findings, want); !result.Snapshot.Services[0].Policy.Has(snapshot.ClientIP) {
			t.Errorf("%s: the Service lost the affinity that it had", annotation)
		}
	}
}

func TestListen(t *testing.T) {
	result := Compile(setOf(t,
		serviceDoc("z/a", `limpet.dev/listen: "1080:80, 1081:grpc, 1082:82/UDP, 3000-3001/udp, 4000-4001:80-81"`, ""),
		serviceDoc("y/b", `limpet.dev/listen: "1080:80,1080:82/udp,9999:80,1083,x,5-3,1084/sctp,1-2:3-9,1100-3500"`, ""),
	), Options{StreamPorts: []native.PortRange{{First: 1000, Last: 5000}}})
	var got []string
	for _, s := range result.Snapshot.Streams {
		got = append(got, fmt.Sprintf("%d/%s>%s>%s", s.Listen, s.Protocol, s.Target.Pool, s.Target.Port))
	}
	want := "1080/tcp>z/a>http 1081/tcp>z/a>grpc 1082/udp>z/a>voice 3000/udp>z/a>:3000 3001/udp>z/a>:3001 4000/tcp>z/a>http 4001/tcp>z/a>grpc 1080/udp>y/b>voice"
	if diff := cmp.Diff(strings.Fields(want), got); diff != "" {
		t.Error(diff)
	}
	expectFindings(t, result.Findings, "more than 2048 ports", `"5-3" is not a port`, `"sctp" is not one of`, `"x" is not a port`, "differ in size",
		"no TCP port 1083", "outside Limpet's --stream-ports", "already belongs to Service z/a")
}
