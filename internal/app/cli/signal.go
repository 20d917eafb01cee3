package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"limpet.dev/limpet/internal/app/serve"
)

// untilSignal returns a context that ends at SIGTERM or, with [serve.ErrInterrupted] as its
// cause, at Ctrl-C. A second signal ends the process at once.
func untilSignal() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		var got os.Signal
		select {
		case got = <-signals:
		case <-ctx.Done():
		}
		if signal.Stop(signals); got == os.Interrupt {
			cancel(serve.ErrInterrupted)
		}
		cancel(nil)
	}()
	return ctx, func() { cancel(nil) }
}
