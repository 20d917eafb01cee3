//go:build linux

// Command bench measures Limpet beside its peers. Each suite is one file that
// registers itself; docs/benchmarks.md has the method.
package main

import (
	"log"
	"os"

	"limpet.dev/limpet/bench/rig"
)

func main() {
	if len(os.Args) > 2 && os.Args[1] == withoutRing {
		log.Fatal(execWithoutRing(os.Args[2:]))
	}
	os.Exit(rig.Main())
}
