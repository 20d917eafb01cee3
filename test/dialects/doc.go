// Package dialects tests manifests written for ingress-nginx and GKE, from their
// text to the answers of a real door.
package dialects
