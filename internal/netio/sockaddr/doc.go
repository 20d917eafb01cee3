// Package sockaddr converts between Go's socket addresses and Linux's, without
// allocating, for code that makes its own system calls.
package sockaddr
