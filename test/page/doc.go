// Package page tests the status page and limpet dashboard in Chromium.
package page
