// Package busy keeps a loop that makes only raw system calls, and always has
// work, from starving the rest of the process.
package busy
