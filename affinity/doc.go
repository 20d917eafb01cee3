// Package affinity decides which pod serves a session, and keeps it there.
//
// A [Pool] holds the pods behind one Service. [Pool.Pick] gives a new [Key] its
// placement and remembers it as a pin, so that a live session never moves while
// its pod can serve it. A [Store] carries pins through restarts and across
// replicas. The package knows nothing of Kubernetes or HTTP, and starts no
// goroutine: its owner calls [Pool.Sweep] and, with a store, [Pool.Flush].
package affinity
