//go:build lab && linux

package manual

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

// The examples use fixed addresses, so they get a network of their own.
func TestMain(m *testing.M) { cluster.Main(m) }

// startExamplePods runs the pods that the examples' local.yaml files list.
func startExamplePods(t *testing.T) {
	for i := range 4 {
		pod, err := echo.Start(fmt.Sprint("pod-", i), netip.AddrFrom4([4]byte{127, 0, 0, byte(10 + i)}), 8080, 8081)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(pod.Close)
	}
}

func TestTheExamplesCommandsRun(t *testing.T) {
	startExamplePods(t)
	for _, file := range glob(t, "examples/*/app.yaml") {
		var server *process.Process
		for line := range strings.Lines(read(t, file)) {
			command, _ := strings.CutPrefix(line, "#   ")
			if args, ok := strings.CutPrefix(command, "limpet serve "); ok {
				cmd := process.Command(t, process.Limpet(t), append([]string{"serve", "--state-dir", t.TempDir()}, strings.Fields(args)...)...)
				cmd.Dir = process.Root(t)
				server = process.StartCmd(t, cmd)
				server.WaitFor("msg=ready")
			} else if strings.HasPrefix(command, "curl ") {
				cmd := process.Command(t, "sh", "-c", strings.Replace(command, "curl", "curl -sS --noproxy '*'", 1))
				cmd.Dir = t.TempDir()
				if pods := strings.Fields(process.RunCmd(t, cmd)); !strings.HasPrefix(pods[0], "pod-") || pods[0] != pods[len(pods)-1] {
					t.Errorf("%s gave %v", command, pods)
				}
			}
		}
		if server != nil {
			server.Stop()
		}
	}
}
