package rpc

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

const sendsPerCall = 5

// Handle registers fn for a method on every queue of the node. Requests run concurrently, and may arrive
// twice.
func Handle[Request, Reply any](
	n *Node, method wire.Method[Request, Reply], fn func(context.Context, Request) (Reply, error),
) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.handlers[string(method)] = func(ctx context.Context, message envelope) (json.RawMessage, error) {
		var request Request
		if err := json.Unmarshal(message.Body, &request); err != nil {
			return nil, fmt.Errorf("decode %s: %w", method, err)
		}
		own, allowed := any(request).(wire.FromHost)
		if message.host != "" && (!allowed || own.SenderHost() != message.host) {
			return nil, fault.New(fault.Forbidden, "the broker account %s%s may only report on the host %[2]s",
				wire.HostAccountPrefix, message.host)
		}
		reply, err := fn(ctx, request)
		if err != nil {
			return nil, err
		}
		return json.Marshal(reply)
	}
}

// HandleAction is Handle for a method that has no reply but its error.
func HandleAction[Request any](
	n *Node, method wire.Method[Request, wire.None], fn func(context.Context, Request) error,
) {
	Handle(n, method, func(ctx context.Context, request Request) (wire.None, error) {
		return wire.None{}, fn(ctx, request)
	})
}

// Call sends a request and waits for its reply. It returns the handler's fault unchanged. fault.Unavailable
// means that the request may or may not have been carried out.
func Call[Request, Reply any](
	ctx context.Context, n *Node, queue string, method wire.Method[Request, Reply], request Request,
) (Reply, error) {
	var reply Reply
	if validator, holdsText := any(request).(wire.Validator); holdsText {
		if err := validator.Validate(); err != nil {
			return reply, err
		}
	}
	body, err := json.Marshal(request)
	if err != nil {
		return reply, err
	}
	answer, err := n.roundTrip(ctx, queue, envelope{Method: string(method), Body: body})
	if err != nil {
		return reply, err
	}
	if answer.Error != nil {
		if failure, valid := wire.DecodeFailure(answer.Error); !valid {
			return reply, failure
		}
		return reply, answer.Error
	}
	return wire.DecodeReply[Reply](request, answer.Body)
}

// Cast sends a request and waits only until it is queued.
func Cast[Request any](
	ctx context.Context, n *Node, queue string, method wire.Method[Request, wire.None], request Request,
) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	return n.send(ctx, queue, envelope{Method: string(method), Body: body})
}

func (n *Node) roundTrip(ctx context.Context, queue string, request envelope) (envelope, error) {
	ctx, cancel := context.WithTimeout(ctx, n.timeout)
	defer cancel()
	request.CallID, request.ReplyTo = uuid.NewString(), n.address
	answered := make(chan envelope, 1)
	n.mu.Lock()
	n.calls[request.CallID] = call{queue, answered}
	n.mu.Unlock()
	defer func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.calls, request.CallID)
	}()
	// A request is lost if the process that took it dies, so it is sent again for another process to answer.
	for {
		if err := n.send(ctx, queue, request); err != nil {
			return envelope{}, err
		}
		select {
		case answer := <-answered:
			return answer, nil
		case <-time.After(n.timeout / sendsPerCall):
		case <-ctx.Done():
			return envelope{}, unavailable(fmt.Errorf("no reply from %s to %s: %w", queue, request.Method, ctx.Err()))
		}
	}
}
