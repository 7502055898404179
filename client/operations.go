package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/ferry/ferry/internal/backoff"
)

// outagePatience is how long Wait bears with an API that does not answer.
const outagePatience = time.Minute

// Request is a request that the cloud has accepted.
type Request struct {
	ID       string `json:"request_id"`
	ServerID string `json:"server_id"`
}

// Operation returns the present state of a request's work.
func (c *Client) Operation(ctx context.Context, request Request) (Operation, error) {
	return get[Operation](ctx, c, ferryService,
		pathOf("servers", request.ServerID, "operations", request.ID), "operation", nil)
}

// Wait follows a request's work to its end, passing each state of it to watch unless that is nil.
// It fails unless the work was done. If ctx ends first, the work goes on.
func (c *Client) Wait(ctx context.Context, request Request, watch func(Operation)) (Operation, error) {
	op, err := poll(ctx, 250*time.Millisecond,
		func() (Operation, error) { return c.Operation(ctx, request) }, func(op Operation) bool {
			if watch != nil {
				watch(op)
			}
			return op.FinishedAt != nil
		})
	if err == nil && op.Failure != "" {
		err = fmt.Errorf("%s failed at %s", op.Action, op.Failure)
	}
	return op, err
}

// poll reads until ended says so, with pauses that grow to longest.
func poll[T any](ctx context.Context, longest time.Duration, read func() (T, error), ended func(T) bool) (T, error) {
	answered := time.Now()
	for delay := (backoff.Delay{Min: 20 * time.Millisecond, Max: longest}); ; {
		state, err := read()
		refusal, refused := errors.AsType[*Error](err)
		switch {
		case err == nil:
			answered = time.Now()
			if ended(state) {
				return state, nil
			}
		case refused && refusal.Status < http.StatusInternalServerError, time.Since(answered) > outagePatience:
			return state, err
		}
		if err := delay.Wait(ctx); err != nil {
			return state, err
		}
	}
}
