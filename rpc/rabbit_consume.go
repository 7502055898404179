package rpc

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferry/ferry/internal/wire"
)

// privateQueueTTL is how long a private queue outlives its consumer. It is long enough for replies to survive
// a brief disconnection, and short enough that a killed process's queue soon goes.
const privateQueueTTL = time.Minute

func (t *rabbit) Consume(ctx context.Context, queue Queue, deliver func(Delivery)) (func(), error) {
	consuming, cancel := context.WithCancel(t.closed)
	declared, ended := make(chan error, 1), make(chan struct{})
	resolve := func(err error) {
		select {
		case declared <- err:
		default:
		}
	}
	var delivering sync.Mutex
	t.workers.Go(func() {
		defer close(ended)
		t.runWithReconnect(consuming, func(ctx context.Context, channel *amqp.Channel) error {
			defer func() { _ = channel.Close() }()
			deliveries, err := t.subscribe(channel, queue)
			if err == nil || isPermanent(err) {
				resolve(err)
			}
			if err != nil {
				return err
			}
			return t.relay(ctx, channel, queue, deliveries, func(delivery Delivery) {
				delivering.Lock()
				defer delivering.Unlock()
				if ctx.Err() == nil {
					deliver(delivery)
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
		case <-time.After(closeTimeout): // The broker hangs. Close will end the connection.
		}
	}
	var err error
	select {
	case err = <-declared:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err == nil {
		return stop, nil
	}
	stop()
	if isPermanent(err) {
		err = fmt.Errorf(
			"%w; check the account's permissions, and that the queue was made under the same bus.quorum_queues",
			err,
		)
	}
	return nil, fmt.Errorf("declare queue %s: %w", queue.Name, err)
}

// subscribe declares the queue and consumes it with automatic acknowledgement, so that no work, however long,
// can run into the broker's acknowledgement timeout. That is safe because senders repeat what matters.
func (t *rabbit) subscribe(channel *amqp.Channel, queue Queue) (<-chan amqp.Delivery, error) {
	arguments := amqp.Table{}
	if queue.Private {
		arguments[amqp.QueueTTLArg] = privateQueueTTL.Milliseconds()
	}
	if t.quorum {
		arguments[amqp.QueueTypeArg] = amqp.QueueTypeQuorum
	}
	const durable, autoAck = true, true
	if _, err := channel.QueueDeclare(queue.Name, durable, false, false, false, arguments); err != nil {
		return nil, err
	}
	if t.Host() == "" && !strings.HasPrefix(queue.Name, wire.AgentQueue("")) {
		if err := channel.ExchangeDeclare(upstream, amqp.ExchangeDirect, durable, false, false, false, nil); err != nil {
			return nil, err
		}
		if err := channel.QueueBind(queue.Name, queue.Name, upstream, false, nil); err != nil {
			return nil, err
		}
	}
	return channel.Consume(queue.Name, "", autoAck, false, false, false, nil)
}

// relay passes deliveries on, and identifies each sender by user_id. The broker does not let an account set
// that to another account's name. A message on the upstream exchange that has a controller's user_id is
// dropped, because it can only be one that a host has dead-lettered from its own queue.
func (t *rabbit) relay(
	ctx context.Context, channel *amqp.Channel, queue Queue, deliveries <-chan amqp.Delivery, deliver func(Delivery),
) (err error) {
	for {
		select {
		case delivery, open := <-deliveries:
			host := hostOf(delivery.UserId)
			switch {
			case !open:
				return errors.New("the consumer of " + queue.Name + " was cut off")
			case delivery.UserId == "", delivery.Exchange != "" && host == "":
				t.log.Warn("dropped a message whose user_id does not vouch for it",
					"queue", queue.Name, "exchange", delivery.Exchange, "user_id", delivery.UserId)
			default:
				deliver(Delivery{Body: delivery.Body, Host: host})
			}
		case <-ctx.Done():
			if queue.Private {
				_, err = channel.QueueDelete(queue.Name, false, false, false)
			}
			return err
		}
	}
}
