package rpc

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// privateQueueLife is how long a private queue outlasts its consumer, so that replies survive a
// short cut and a process that was killed leaves nothing for long.
const privateQueueLife = time.Minute

func (t *rabbit) Consume(ctx context.Context, queue Queue, deliver func([]byte)) (func(), error) {
	consuming, cancel := context.WithCancel(t.closed)
	ready, ended := make(chan struct{}), make(chan struct{})
	markReady := sync.OnceFunc(func() { close(ready) })
	var delivering sync.Mutex
	t.workers.Go(func() {
		defer close(ended)
		t.keep(consuming, t.consuming, func(ctx context.Context, channel *amqp.Channel) error {
			defer func() { _ = channel.Close() }()
			return consumeOn(ctx, channel, queue, markReady, func(body []byte) {
				delivering.Lock()
				defer delivering.Unlock()
				if ctx.Err() == nil {
					deliver(body)
				}
			})
		})
	})
	stop := func() {
		delivering.Lock()
		cancel()
		delivering.Unlock()
		select {
		case <-ended:
		case <-time.After(closeTimeout): // the broker hangs; Close will end the connection
		}
	}
	select {
	case <-ready:
		return stop, nil
	case <-ctx.Done():
		stop()
		return nil, fmt.Errorf("declare queue %s: %w", queue.Name, ctx.Err())
	}
}

// consumeOn acknowledges on delivery. Senders repeat what matters, and no work, however long, can
// run into the broker's acknowledgement timeout.
func consumeOn(ctx context.Context, channel *amqp.Channel, queue Queue, ready func(), deliver func([]byte)) error {
	var arguments amqp.Table
	if queue.Private {
		arguments = amqp.Table{amqp.QueueTTLArg: privateQueueLife.Milliseconds()}
	}
	const durable, autoAck = true, true
	if _, err := channel.QueueDeclare(queue.Name, durable, false, false, false, arguments); err != nil {
		return err
	}
	deliveries, err := channel.Consume(queue.Name, "", autoAck, false, false, false, nil)
	if err != nil {
		return err
	}
	ready()
	for {
		select {
		case delivery, open := <-deliveries:
			if !open {
				return errors.New("the consumer of " + queue.Name + " was cut off")
			}
			deliver(delivery.Body)
		case <-ctx.Done():
			if queue.Private {
				_, err = channel.QueueDelete(queue.Name, false, false, false)
			}
			return err
		}
	}
}
