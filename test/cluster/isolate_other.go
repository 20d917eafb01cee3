//go:build !linux

package cluster

import "errors"

// Isolate fails: only Linux has network namespaces.
func Isolate() error { return errors.New("lab tests and benchmarks need Linux") }
