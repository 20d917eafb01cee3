// Package tutorial runs the commands of docs/tutorial.md, and checks the output that the page shows.
package tutorial
