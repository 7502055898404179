package rpc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/ferry/ferry/internal/cable"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/metrics"
	"github.com/ferry/ferry/internal/panics"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
)

// envelopeVersion rises only with a change that an older receiver could not ignore.
const envelopeVersion = 1

// envelope is a request (it has a Method) or a reply.
type envelope struct {
	Version   int             `json:"v"`
	Method    string          `json:"method,omitempty"`
	CallID    string          `json:"call_id,omitempty"`
	ReplyTo   string          `json:"reply_to,omitempty"`
	RequestID string          `json:"request_id,omitempty"`
	Body      json.RawMessage `json:"body,omitempty"`
	Error     *fault.Error    `json:"error,omitempty"`

	// host is copied from Delivery.Host. It is never sent.
	host string
}

type handler func(context.Context, envelope) (json.RawMessage, error)

// call is a request that waits for its reply.
type call struct {
	queue    string
	answered chan envelope
}

// Node is one role's end of the transport. It has a private queue, and may serve shared ones.
type Node struct {
	transport Transport
	log       *slog.Logger
	address   string
	timeout   time.Duration

	open     context.Context
	shutdown context.CancelFunc
	closing  sync.Once
	handling sync.WaitGroup
	active   atomic.Int64
	// answering holds the ids of the calls that are being handled, so that a call that is sent again meanwhile
	// is dropped.
	answering sync.Map

	mu       sync.Mutex
	handlers map[string]handler
	calls    map[string]call
	stops    []func()
}

// NewNode joins the transport. timeout bounds every call that the node makes or answers.
func NewNode(ctx context.Context, transport Transport, timeout time.Duration, log *slog.Logger) (*Node, error) {
	prefix := "ferry.reply."
	if host := transport.Host(); host != "" {
		prefix = wire.HostPrivatePrefix(host)
	}
	n := &Node{
		transport: transport, log: log, timeout: timeout, address: prefix + uuid.NewString(),
		handlers: map[string]handler{}, calls: map[string]call{},
	}
	n.open, n.shutdown = context.WithCancel(cable.With(context.Background(), cable.Of(ctx)))
	if err := n.consume(ctx, Queue{Name: n.address, Private: true}); err != nil {
		n.shutdown()
		return nil, err
	}
	return n, nil
}

// Address is the name of the node's private queue.
func (n *Node) Address() string { return n.address }

// Serve takes requests from a shared queue until the node closes. Register the handlers first.
func (n *Node) Serve(ctx context.Context, queue string) error {
	return n.consume(ctx, Queue{Name: queue})
}

// ServeWhile takes requests from a shared queue only while work runs, for a queue that has one consumer at a time.
// It does not run work if the queue cannot be declared.
func (n *Node) ServeWhile(ctx context.Context, queue string, work func()) error {
	stop, err := n.transport.Consume(ctx, Queue{Name: queue}, n.receive)
	if err != nil {
		return err
	}
	stop = sync.OnceFunc(stop)
	defer stop()
	n.mu.Lock()
	n.stops = append(n.stops, stop)
	n.mu.Unlock()
	if ctx.Err() == nil {
		work()
	}
	return nil
}

func (n *Node) consume(ctx context.Context, queue Queue) error {
	stop, err := n.transport.Consume(ctx, queue, n.receive)
	if err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.stops = append(n.stops, stop)
	return nil
}

// closeGrace is how long the handlers that are running get to answer when their node closes.
const closeGrace = 2 * time.Second

// Close stops taking requests and waits for the running handlers. It cancels them after closeGrace. The node
// can still Cast afterwards.
func (n *Node) Close() {
	n.closing.Do(func() {
		n.mu.Lock()
		private, shared := n.stops[0], n.stops[1:]
		n.mu.Unlock()
		for _, stop := range shared {
			stop()
		}
		// The private queue stays open meanwhile, for the replies that those handlers wait for.
		deadline := time.Now().Add(closeGrace)
		for n.active.Load() > 0 && time.Now().Before(deadline) {
			time.Sleep(5 * time.Millisecond)
		}
		private()
		n.shutdown()
		n.handling.Wait()
	})
}

func (n *Node) receive(delivery Delivery) {
	message := envelope{host: delivery.Host}
	if err := json.Unmarshal(delivery.Body, &message); err != nil {
		n.log.Warn("dropped a message that is not Ferry's", "error", err)
		return
	}
	if message.host != "" && message.ReplyTo != "" &&
		!strings.HasPrefix(message.ReplyTo, wire.HostPrivatePrefix(message.host)) {
		n.log.Warn("dropped a host's request to be answered at a queue that is not its own",
			"account", wire.HostAccountPrefix+message.host)
		return
	}
	if message.Method != "" {
		_, repeated := n.answering.LoadOrStore(message.CallID, true)
		if repeated && message.CallID != "" {
			return
		}
		n.active.Add(1)
		metrics.RequestsInProgress.Inc()
		n.handling.Go(func() {
			defer metrics.RequestsInProgress.Dec()
			defer n.active.Add(-1)
			defer n.answering.Delete(message.CallID)
			n.answer(message)
		})
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	waiting, ok := n.calls[message.CallID]
	if ok && (message.host == "" || waiting.queue == wire.AgentQueue(message.host)) {
		delete(n.calls, message.CallID)
		waiting.answered <- message
	}
}

func (n *Node) answer(request envelope) {
	ctx := requestid.With(n.open, request.RequestID)
	body, err := n.dispatch(ctx, request)
	failure := fault.From(err)
	if failure != nil && (request.ReplyTo == "" || failure.Kind == fault.Internal || request.host != "") {
		n.log.WarnContext(ctx, "a request failed", "method", request.Method, "error", err)
	}
	if request.ReplyTo == "" {
		return
	}
	if request.RequestID != "" {
		n.log.DebugContext(ctx, "answered", "method", request.Method)
	}
	err = n.send(ctx, request.ReplyTo, envelope{CallID: request.CallID, Body: body, Error: failure})
	if errors.Is(err, errTooLarge) {
		err = n.send(ctx, request.ReplyTo, envelope{
			CallID: request.CallID, Error: fault.Hide(fault.Internal, "the reply is too large", err),
		})
	}
	if err != nil && ctx.Err() == nil {
		n.log.WarnContext(ctx, "a reply was lost", "method", request.Method, "error", err)
	}
}

func (n *Node) dispatch(ctx context.Context, request envelope) (json.RawMessage, error) {
	n.mu.Lock()
	handle, known := n.handlers[request.Method]
	n.mu.Unlock()
	if !known || request.Version > envelopeVersion {
		return nil, fmt.Errorf("this release does not know method %q of message version %d",
			request.Method, request.Version)
	}
	ctx, cancel := context.WithTimeout(ctx, n.timeout)
	defer cancel()
	var body json.RawMessage
	err := panics.Catch(ctx, n.log, func() (err error) {
		body, err = handle(ctx, request)
		return err
	})
	if err != nil && ctx.Err() != nil && fault.From(err).Kind == fault.Internal {
		err = unavailable(err)
	}
	return body, err
}

func (n *Node) send(ctx context.Context, queue string, message envelope) error {
	message.Version, message.RequestID = envelopeVersion, requestid.From(ctx)
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, n.timeout)
	defer cancel()
	// The message expires when its sender stops waiting, so it is not acted on long afterwards.
	deadline, _ := ctx.Deadline()
	err = n.transport.Publish(ctx, queue, body, time.Until(deadline))
	if errors.Is(err, errTooLarge) {
		return err
	}
	if err != nil {
		return unavailable(fmt.Errorf("send to %s: %w", queue, err))
	}
	return nil
}

func unavailable(cause error) error {
	return fmt.Errorf("%w: %w", fault.New(fault.Unavailable, "a service did not answer"), cause)
}
