// Package rpc carries messages between roles, over RabbitMQ or within one process. It may lose or
// repeat any message; its users are written to survive both. Not for import by other programs.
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
	// Private queues belong to one process and go with it. Others wait for a consumer to return.
	Private bool
}

// Delivery is a message as it arrives.
type Delivery struct {
	Body []byte
	// Host is set if the broker vouches that a host's own account sent it. Other senders are trusted.
	Host string
}

// Transport moves bytes.
type Transport interface {
	// Publish returns once the queue holds the message, which is dropped if nobody takes it within ttl.
	Publish(ctx context.Context, queue string, body []byte, ttl time.Duration) error
	// Consume declares the queue, then passes its messages to deliver, one at a time, until stop
	// returns. ctx bounds only the wait for the declaration.
	Consume(ctx context.Context, queue Queue, deliver func(Delivery)) (stop func(), err error)
	// Host is set if this end has a host's own account.
	Host() string
	// Check fails while messages cannot be sent or received.
	Check() error
	Close() error
}
