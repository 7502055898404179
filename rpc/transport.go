// Package rpc carries messages between roles, over RabbitMQ or within one process. It may lose or repeat any
// message, and its users are written to survive both. Other programs must not import it.
package rpc

import (
	"context"
	"errors"
	"time"
)

// ErrUnroutable means that the queue does not exist, so nobody will get the message.
var ErrUnroutable = errors.New("no such queue")

var (
	errClosed   = errors.New("the transport is closed")
	errTooLarge = errors.New("the broker does not take a message")
)

// Queue is a named place where messages wait for one of its consumers.
type Queue struct {
	Name string
	// Private means that the queue belongs to one process and is deleted with it. Other queues keep their
	// messages until a consumer returns.
	Private bool
}

// Delivery is a message as it arrives.
type Delivery struct {
	Body []byte
	// Host is set if the message came from a host's own account, as verified by the broker. Other senders are
	// trusted.
	Host string
}

// Transport carries messages to named queues.
type Transport interface {
	// Publish returns once the queue holds the message, which is dropped if nobody takes it within ttl.
	Publish(ctx context.Context, queue string, body []byte, ttl time.Duration) error
	// Consume declares the queue, then passes its messages to deliver, one at a time, until stop
	// returns. ctx bounds only the wait for the declaration.
	Consume(ctx context.Context, queue Queue, deliver func(Delivery)) (stop func(), err error)
	// Host returns the host's name if the transport is logged in with a host's own account, and "" otherwise.
	Host() string
	// Check fails while messages cannot be sent or received.
	Check() error
	Close() error
}
