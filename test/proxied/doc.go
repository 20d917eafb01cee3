// Package proxied runs the limpet binary behind proxies that do and do not name their clients.
package proxied
