// Package install tests what is in deploy/: the chart on a real API server, with Limpet
// confined as its pods would be, and the monitoring files against a real Prometheus.
package install
