// Package tenants tests, with the real binary, that one namespace cannot take another's host.
package tenants
