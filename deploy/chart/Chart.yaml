apiVersion: v2
name: limpet
description: Session affinity and pod routing for Kubernetes
type: application
version: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [session-affinity, sticky-sessions, ingress, gateway-api]
