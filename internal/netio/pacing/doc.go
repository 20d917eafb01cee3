// Package pacing paces an event loop that makes only raw system calls: so that it does
// not starve the rest of the process, and is not woken for every event.
package pacing
