// Package splice moves bytes between sockets through Linux's pipes, so that they
// never enter user space. It is for event loops: nothing in it blocks or locks.
package splice
