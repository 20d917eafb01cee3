package stream

import (
	"encoding/json"
	"net"
	"testing"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/test/process"
)

type loggedLine struct {
	Client, Proto, Pool, Pod, Reason, Key, Error, Detail string
	ClientPort                                           uint16 `json:"client_port"`
	Port                                                 uint16
	Received, Sent                                       int
}

// A testLog passes on each line as it is written.
type testLog chan []byte

func (l testLog) Write(line []byte) (int, error) {
	l <- append([]byte(nil), line...)
	return len(line), nil
}

func (l testLog) next(t *testing.T) (got loggedLine) {
	t.Helper()
	select {
	case line := <-l:
		process.Check(t, json.Unmarshal(line, &got))
	case <-time.After(process.Patience):
		t.Fatal("nothing was logged")
	}
	return got
}

func TestAccessLog(t *testing.T) {
	for name, portable := range engines {
		t.Run(name, func(t *testing.T) {
			log := make(testLog, 8)
			r := newRig(t, Options{AccessLog: log}, portable)
			pods := r.echoes(1)
			r.serve(pods...)
			expect := func(conn net.Conn, protocol affinity.Protocol, want loggedLine) {
				t.Helper()
				_, port, _ := net.SplitHostPort(conn.LocalAddr().String())
				process.Check(t, json.Unmarshal([]byte(port), &want.ClientPort))
				want.Client, want.Proto, want.Port = "127.0.0.1", protocol.String(), r.addr(protocol).Port()
				want.Pool, want.Key = "ns/app", affinity.AddrKey(loopback).String()
				if got := log.next(t); got != want {
					t.Errorf("logged %+v\nwanted %+v", got, want)
				}
			}
			const question, answer = len("hello\n"), len("app-0 hello\n")

			conn := r.connect(affinity.TCP, 0)
			r.ask(conn)
			_ = conn.Close()
			expect(conn, affinity.TCP, loggedLine{Pod: "ns/app-0", Reason: "placed", Received: question, Sent: answer})

			flow := r.connect(affinity.UDP, 0)
			r.ask(flow)
			r.ask(flow)
			r.pool.Update(nil) // which ends the flow
			expect(flow, affinity.UDP, loggedLine{Pod: "ns/app-0", Reason: "pinned", Received: 2 * question, Sent: 2 * answer})

			_, err := flow.Write([]byte("hello\n"))
			process.Check(t, err)
			expect(flow, affinity.UDP, loggedLine{Error: "no-pod", Detail: affinity.ErrNoPod.Error()})

			r.wantRefused(0, "")
			if got := log.next(t); got.Error != "no-pod" || got.Proto != "tcp" || got.Pod != "" {
				t.Errorf("a refused connection is logged as %+v", got)
			}
		})
	}
}
