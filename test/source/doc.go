// Package source tests the cluster source, its reporter and doctor against a real API server.
package source
