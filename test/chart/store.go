package chart

import (
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"

	"limpet.dev/limpet/test/process"
	"limpet.dev/limpet/test/valkey"
)

// A Store is the chart's Valkey behind a stand-in for its Service: new connections
// reach the present primary, and old ones stay where they are.
type Store struct {
	t       process.T
	addr    string
	args    []string
	primary atomic.Pointer[valkey.Server]
}

func startStore(t process.T, args []string) *Store {
	s := &Store{t: t}
	for _, arg := range args {
		s.args = append(s.args, strings.Fields(strings.ReplaceAll(arg, "$(PASSWORD)", password))...)
	}
	s.Replace()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	process.Check(t, err)
	s.addr = l.Addr().String()
	var accepting sync.WaitGroup
	t.Cleanup(func() { _ = l.Close(); accepting.Wait() })
	accepting.Go(func() {
		for {
			client, err := l.Accept()
			if err != nil {
				return
			}
			go s.relay(client) // ends with its server or its replica
		}
	})
	return s
}

func (s *Store) relay(client net.Conn) {
	defer client.Close()
	server, err := net.Dial("tcp", s.primary.Load().Addr)
	if err != nil {
		return
	}
	defer server.Close()
	go func() { _, _ = io.Copy(server, client); _ = server.Close() }()
	_, _ = io.Copy(client, server)
}

func (s *Store) startServer(more ...string) *valkey.Server {
	var args []string
	for i := 0; i < len(s.args); i += 2 {
		if s.args[i] != "--dir" { // each server has its own, as each pod has its emptyDir
			args = append(args, s.args[i], s.args[i+1])
		}
	}
	return valkey.Start(s.t, append(append(args, "--primaryauth", password, "--repl-diskless-sync-delay", "0"), more...)...)
}

// Replace starts an empty server, as a new pod would be.
func (s *Store) Replace() { s.primary.Store(s.startServer()) }

// Kill ends the primary.
func (s *Store) Kill() { s.primary.Load().Kill() }

// Command runs valkey-cli against a server, with the password.
func (s *Store) Command(server *valkey.Server, args ...string) string {
	return server.CLI(append([]string{"--no-auth-warning", "-a", password}, args...)...)
}

func (s *Store) Flush() {
	if answer := s.Command(s.primary.Load(), "flushall"); answer != "OK" {
		s.t.Fatalf("FLUSHALL: %s", answer)
	}
}

// FailOver promotes a standby, and returns it. The old primary stays up, and refuses writes.
func (s *Store) FailOver() *valkey.Server {
	old := s.primary.Load()
	next := s.startServer("--replicaof", "127.0.0.1", old.Port)
	process.Eventually(s.t, "the standby follows", func() bool { return strings.Contains(s.Command(next, "info", "replication"), "link_status:up") })
	s.Command(next, "replicaof", "no", "one")
	s.primary.Store(next)
	s.Command(old, "replicaof", "127.0.0.1", next.Port)
	return next
}
