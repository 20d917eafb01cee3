package process

import "net"

// Serve gives each connection of a TCP listener a goroutine, and closes the
// connection when handle returns. The listener is closed when the test ends.
func Serve(t T, l net.Listener, handle func(*net.TCPConn)) {
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go func() {
				defer conn.Close()
				handle(conn.(*net.TCPConn))
			}()
		}
	}()
}
