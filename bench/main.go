//go:build linux

// Command bench measures Limpet beside its peers. Each suite is one file that
// registers itself; docs/benchmarks.md has the method.
package main

import (
	"os"

	"limpet.dev/limpet/bench/rig"
)

func main() {
	os.Exit(rig.Main())
}
