package pinstore

import (
	"context"
	"errors"

	"limpet.dev/limpet/internal/limits/panics"
)

var errPanic = errors.New("a bug in Limpet; its stack is in the log")

// failOnPanic makes a panic in a store a failure of it. If it passed through the
// pool, the requests that wait for the same key would never hear of the outcome.
func failOnPanic[T any](do func(context.Context) (T, error)) func(context.Context) (T, error) {
	return func(ctx context.Context) (result T, err error) {
		defer panics.Pins.Recover(func() { err = errPanic })
		return do(ctx)
	}
}
