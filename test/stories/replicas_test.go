//go:build lab

package stories

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"limpet.dev/limpet/internal/api/control"
	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/test/process"
	"limpet.dev/limpet/test/valkey"
)

const roomsApp = `apiVersion: v1
kind: Service
metadata: {name: web}
spec: {ports: [{port: 80}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: web, annotations: {limpet.dev/affinity: "query:room"}}
spec: {defaultBackend: {service: {name: web, port: {number: 80}}}}
`

const podSlice = `---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: %[1]s, labels: {kubernetes.io/service-name: web}}
addressType: IPv4
ports: [{port: %d}]
endpoints: [{addresses: [127.0.0.1], targetRef: {kind: Pod, name: %[1]s}}]
`

func TestReplicasThatShareAStoreTellOneStory(t *testing.T) {
	limpet, dir, manifests := process.Limpet(t), t.TempDir(), roomsApp
	for _, name := range []string{"web-0", "web-1"} {
		pod, err := echo.Start(name, netip.MustParseAddr("127.0.0.1"), 0)
		process.Check(t, err)
		t.Cleanup(pod.Close)
		manifests += fmt.Sprintf(podSlice, name, pod.TCP[0].Port())
	}
	process.Check(t, os.WriteFile(filepath.Join(dir, "app.yaml"), []byte(manifests), 0o600))
	store, state := valkey.Start(t), t.TempDir()
	var replicas []*process.Process
	var addrs []string
	for range 2 {
		r := process.Start(t, limpet, "serve", "-f", dir, "--state-dir", state, "--pins=redis://"+store.Addr,
			"--http=127.0.0.1:0", "--https=off", "--admin=127.0.0.1:0", "--control=127.0.0.1:0")
		r.WaitFor("msg=ready")
		replicas, addrs = append(replicas, r), append(addrs, r.Listening("control"))
	}
	// Its first pod is no move, and each replica then makes one.
	for i, pod := range []string{"web-0", "web-1", "web-0"} {
		process.Eventually(t, "the pin at the replica that is to move it", func() bool {
			return i == 0 || strings.Contains(process.Run(t, limpet, "where", "--control", addrs[i%2], "7"), map[int]string{1: "web-0", 2: "web-1"}[i]+"   ready   hit")
		})
		process.Run(t, limpet, "pins", "move", "web", "--control", addrs[i%2], "--key=7", "--to", pod)
	}
	why := func(addrs ...string) (story control.Story) {
		out, err := process.Command(t, limpet, "why", "7", "-o=json", "--control", strings.Join(addrs, ",")).Output()
		process.Check(t, err)
		process.Check(t, json.Unmarshal(out, &story))
		return story
	}
	for _, addr := range addrs {
		process.Eventually(t, "both moves at "+addr, func() bool {
			s := why(addr)
			return s.TotalMoves == 2 && s.Locations.Locations[0].Pod == "default/web-0"
		})
	}
	response, err := http.Get("http://" + replicas[1].Listening("http") + "/?room=7")
	process.Check(t, err)
	defer response.Body.Close()
	if s := why(addrs...); s.TotalMoves != 2 || len(s.Moves) != 2 || !s.Shared || s.Total != 1 || s.Locations.Locations[0].Pod != "default/"+response.Header.Get(echo.Header) {
		t.Errorf("together they say %+v", s)
	}
	replicas[0].Kill()
	if s := why(addrs...); s.TotalMoves != 2 || len(s.Unreachable) != 1 || s.Unreachable[0].Replica != addrs[0] {
		t.Errorf("without the first, they say %+v", s)
	}
}
