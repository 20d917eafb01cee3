// Command rooms is a chat server whose rooms move from pod to pod without losing a message.
// It has no store: Limpet's headers tell a pod when it has been given a room, and by which pod.
//
// A member opens a WebSocket at /rooms/NAME?since=N. Each message that it sends is added to the
// room's log, and it is sent the log from entry N on. At the close code 1012 it connects again.
// DELETE /rooms/NAME ends the room.
//
// It is an example. It has no logins and no limits, and a pod that crashes takes its rooms with it.
package main

import (
	"flag"
	"log"
	"net/http"
	"time"
)

func main() {
	listen := flag.String("listen", ":8080", "the address to serve on")
	gateway := flag.String("gateway", "http://localhost:8000", "Limpet's URL, through which other pods are reached")
	flag.Parse()
	server := &http.Server{Addr: *listen, Handler: newPod(*gateway), ReadHeaderTimeout: time.Minute}
	log.Fatal(server.ListenAndServe())
}
