// Package journal tests the causes of moves with Kubernetes' real controllers, the chart's Valkey and two replicas.
package journal
