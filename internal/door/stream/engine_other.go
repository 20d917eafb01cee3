//go:build !linux

package stream

func fastestEngine(d *Door) engine { return portable{d} }

// descriptors is what macOS allows a process by default.
func descriptors() int { return 10240 }
