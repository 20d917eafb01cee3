// Package dashboard is limpet dashboard: it serves the status page on this machine's loopback.
package dashboard

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os/exec"
	"runtime"

	"limpet.dev/limpet/internal/api/admin"
	"limpet.dev/limpet/internal/api/control"
	"limpet.dev/limpet/internal/display"
)

// DefaultPort is the same for everybody, so that one person's link opens for another.
const DefaultPort = 9092

var limits = admin.Limits{Connections: 64, HeadBytes: admin.BrowserHeadBytes}

// Options configure [Run].
type Options struct {
	Find control.FindReplicas
	// Whole says that Find asks a cluster.
	Whole bool
	Port  uint16
	// Open opens the page in a browser.
	Open bool
	Out  io.Writer
}

// Run serves the page until ctx ends. It fails at once if there is no replica to be found.
func Run(ctx context.Context, o Options) error {
	replicas, err := o.Find(ctx)
	if err != nil {
		return err
	}
	l, err := net.Listen("tcp", netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), o.Port).String())
	if err != nil {
		return fmt.Errorf("--port: %w; give another, or 0 for any free one", err)
	}
	url := "http://" + l.Addr().String() + "/"
	fmt.Fprintf(o.Out, "The status page for %s is at %s\nPress Ctrl-C to stop.\n", display.Count(len(replicas), "replica"), url)
	if o.Open {
		if err := browse(url); err != nil {
			fmt.Fprintln(o.Out, "No browser could be started, so open that address yourself.")
		}
	}
	return admin.Serve(ctx, l, control.Dashboard(o.Find, o.Whole), limits, slog.Default())
}

// browse does not wait, since the program may be the browser itself, which outlives this one.
func browse(url string) error {
	var cmd *exec.Cmd
	switch runtime.GOOS {
	case "darwin":
		cmd = exec.Command("open", url)
	case "windows":
		cmd = exec.Command("rundll32", "url.dll,FileProtocolHandler", url)
	default:
		cmd = exec.Command("xdg-open", url)
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	return cmd.Process.Release()
}
