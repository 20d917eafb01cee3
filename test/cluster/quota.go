package cluster

import (
	"os"
	"path/filepath"

	"limpet.dev/limpet/test/process"
)

// GuardSystemPriority has the API server admit pods of the system priority classes only in
// a namespace with a ResourceQuota for them, as GKE's does.
func GuardSystemPriority(p *controlPlane) {
	path := filepath.Join(p.dir, "admission.yaml")
	process.Check(p.t, os.WriteFile(path, []byte(`
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: ResourceQuota
    configuration:
      apiVersion: apiserver.config.k8s.io/v1
      kind: ResourceQuotaConfiguration
      limitedResources:
        - resource: pods
          matchScopes: [{scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}]
`), 0o600))
	p.flags = append(p.flags, "--admission-control-config-file="+path)
}
