// Package gateway tests Gateway API end to end: session persistence from files,
// and, with the tag lab, status and the API's own conformance suite on a cluster.
package gateway
