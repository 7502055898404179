// Package panics recovers from panics, so that a bug in one request or loop does not end the whole process.
package panics

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/fault"
)

type caught struct{ cause *fault.Error }

func (c caught) Error() string { return c.cause.Error() }
func (c caught) Unwrap() error { return c.cause }

// Catch calls fn. If that panics, it logs the stack and returns an internal fault.
func Catch(ctx context.Context, log *slog.Logger, fn func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			log.ErrorContext(ctx, "a panic was caught; please report it", "panic", value, "stack", string(debug.Stack()))
			err = caught{fault.Hide(fault.Internal, "an unexpected error occurred", fmt.Errorf("panic: %v", value))}
		}
	}()
	return fn()
}

// Caught reports whether err came from a panic that Catch recovered.
func Caught(err error) bool {
	_, ok := errors.AsType[caught](err)
	return ok
}

// Restart runs a background loop, and starts it again after each panic until ctx ends.
func Restart(ctx context.Context, log *slog.Logger, loop func()) {
	run := func() error {
		loop()
		return nil
	}
	delay := backoff.Delay{Min: 100 * time.Millisecond, Max: time.Minute}
	for Catch(ctx, log, run) != nil {
		if delay.Wait(ctx) != nil {
			return
		}
	}
}
