//go:build !linux

package stream

func fastestEngine(d *Door) engine { return portable{d} }
