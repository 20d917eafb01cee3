// Command limpet keeps a client, a session or a room on one Kubernetes pod.
package main

import (
	"os"

	"limpet.dev/limpet/internal/app/cli"
)

func main() { os.Exit(cli.Main()) }
