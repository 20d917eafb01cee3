// Command tutorial is the application of docs/tutorial.md. It only says which pod a room has reached.
package main

import (
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"time"
)

func main() {
	listen := flag.String("listen", ":8080", "the address to serve on")
	flag.Parse()
	pod := os.Getenv("POD_NAME")
	http.HandleFunc("GET /rooms/{name}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		fmt.Fprintf(w, "room %s is on %s\n", r.PathValue("name"), pod)
	})
	server := &http.Server{Addr: *listen, ReadHeaderTimeout: time.Minute}
	log.Fatal(server.ListenAndServe())
}
