// Package overload floods `limpet serve` under a memory cap, and watches the sessions that it already has.
package overload
