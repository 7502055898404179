package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/ferry/ferry/internal/backoff"
)

// outageTimeout is how long the methods that wait keep retrying an API that does not answer.
const outageTimeout = time.Minute

// Request is a request that the cloud has accepted.
type Request struct {
	ID       string `json:"request_id"`
	ServerID string `json:"server_id"`
	// VolumeID is set in place of ServerID for work on a volume, or on a snapshot of one.
	VolumeID string `json:"volume_id,omitempty"`
}

// Operation returns the present state of a request's work.
func (c *Client) Operation(ctx context.Context, request Request) (Operation, error) {
	if request.VolumeID != "" {
		return get[Operation](ctx, c, ferryService,
			pathOf("volumes", request.VolumeID, "operations", request.ID), "operation", nil)
	}
	return get[Operation](ctx, c, ferryService,
		pathOf("servers", request.ServerID, "operations", request.ID), "operation", nil)
}

// Wait follows a request's work to its end, and passes each state to watch unless that is nil. It returns an
// error if the work failed. If ctx ends first, the work continues.
func (c *Client) Wait(ctx context.Context, request Request, watch func(Operation)) (Operation, error) {
	read := func() (Operation, error) { return c.Operation(ctx, request) }
	op, err := poll(ctx, 250*time.Millisecond, read, func(op Operation) bool {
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

// poll calls read until ended returns true. The pauses between the calls grow up to longest.
func poll[T any](ctx context.Context, longest time.Duration, read func() (T, error), ended func(T) bool) (T, error) {
	answered := time.Now()
	delay := backoff.Delay{Min: 20 * time.Millisecond, Max: longest}
	for {
		state, err := read()
		refusal, refused := errors.AsType[*Error](err)
		switch {
		case err == nil:
			answered = time.Now()
			if ended(state) {
				return state, nil
			}
		case refused && refusal.Status < http.StatusInternalServerError, time.Since(answered) > outageTimeout:
			return state, err
		}
		if err := delay.Wait(ctx); err != nil {
			return state, err
		}
	}
}
