package apps

import (
	"fmt"
	"os"
	"path/filepath"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

// Balance starts an HAProxy that sends each request to the next replica, with a
// Host header of host, and returns its address. With no host it balances TCP
// connections. Each replica sees it at another address. It needs the lab's network.
func Balance(t process.T, host string, replicas ...string) (addr string) {
	t.Helper()
	addr = fmt.Sprint("127.0.0.1:", cluster.FreePort())
	config := fmt.Sprintf(`global
  maxconn 1000
  nbthread 1
listen front
  bind %s
  balance roundrobin
  retries 0
  timeout connect 1m
  timeout client 1h
  timeout server 1h
`, addr)
	if host != "" {
		config += "  mode http\n  option abortonclose\n  http-request set-header Host " + host + "\n"
	}
	for i, replica := range replicas {
		config += fmt.Sprintf("  server replica-%d %s source %s\n", i, replica, cluster.Nth(cluster.ClientRange, i+1))
	}
	file := filepath.Join(t.TempDir(), "haproxy.cfg")
	process.Check(t, os.WriteFile(file, []byte(config), 0o600))
	process.Start(t, "haproxy", "-db", "-f", file).WaitForPort(addr)
	return addr
}
