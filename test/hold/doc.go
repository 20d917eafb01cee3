// Package hold tests limpet.dev/hold with the real API server and workload controllers, the chart
// as Helm installs it, and stock y-websocket and MCP clients. The scheduler and the kubelets are stand-ins.
package hold
