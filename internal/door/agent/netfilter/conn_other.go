//go:build !linux

package netfilter

import (
	"errors"
	"fmt"
	"runtime"
)

// A Conn has no kernel to talk to on this system: every method fails.
type Conn struct{}

var errNotLinux = fmt.Errorf("nftables is part of Linux, and this is %s: %w", runtime.GOOS, errors.ErrUnsupported)

func NewConn(string) *Conn                          { return &Conn{} }
func (*Conn) Close()                                {}
func (*Conn) Commit(Transaction) error              { return errNotLinux }
func (*Conn) Check(Transaction) error               { return errNotLinux }
func (*Conn) Generation() (uint32, error)           { return 0, errNotLinux }
func (*Conn) Read() (Table, error)                  { return Table{}, errNotLinux }
func (*Conn) CountRules(string) (int, error)        { return 0, errNotLinux }
func (*Conn) Elements(Set) ([]Element, error)       { return nil, errNotLinux }
func (*Conn) Counters() (map[string]uint64, error)  { return nil, errNotLinux }
func (*Conn) Flows(func(Flow) bool) ([]Flow, error) { return nil, errNotLinux }
func (*Conn) DeleteFlow(Flow) error                 { return errNotLinux }
