// Package clients makes client machines for lab tests: each a network namespace,
// joined to the lab's by a veth pair.
package clients
