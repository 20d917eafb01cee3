// Package valkey runs real Valkey servers on loopback for tests and benchmarks.
package valkey

import (
	"net"
	"strconv"
	"strings"

	"limpet.dev/limpet/test/process"
)

// A Server keeps nothing on disk unless its arguments say so.
type Server struct {
	*process.Process
	Addr, Port string

	t    process.T
	args []string
}

// FreePort returns a port that was free a moment ago. Valkey cannot choose its own.
func FreePort(t process.T) string {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatalf("finding a port: %v", err)
	}
	defer l.Close()
	return strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
}

// Start runs valkey-server until the test ends.
func Start(t process.T, args ...string) *Server {
	t.Helper()
	s := &Server{t: t, Port: FreePort(t)}
	s.Addr = "127.0.0.1:" + s.Port
	s.args = append(args, "--port", s.Port, "--bind", "127.0.0.1", "--dir", t.TempDir(), "--save", "")
	s.Revive()
	return s
}

// Revive starts the server again, at the same address, after it has ended.
func (s *Server) Revive() {
	s.t.Helper()
	s.Process = process.Start(s.t, "valkey-server", s.args...)
	s.WaitForPort(s.Addr)
}

// CLI runs valkey-cli against the server, and returns what it prints.
func (s *Server) CLI(args ...string) string {
	s.t.Helper()
	return strings.TrimSpace(process.Run(s.t, "valkey-cli", append([]string{"-p", s.Port}, args...)...))
}
