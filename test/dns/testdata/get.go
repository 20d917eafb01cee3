// Get prints the body of http://ARG/, found with Go's own resolver.
package main

import (
	"io"
	"log"
	"net"
	"os"
	"strings"
)

func main() {
	dialer := net.Dialer{Resolver: &net.Resolver{PreferGo: true}, FallbackDelay: -1}
	conn, err := dialer.Dial("tcp", os.Args[1]+":80")
	if err != nil {
		log.Fatal(err)
	}
	_, _ = io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n")
	response, _ := io.ReadAll(conn)
	_, body, _ := strings.Cut(string(response), "\r\n\r\n")
	_, _ = io.WriteString(os.Stdout, body)
}
