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

// privateQueueLife is how long a private queue outlasts its consumer, so that replies survive a
// short cut and a process that was killed leaves nothing for long.
const privateQueueLife = time.Minute

func (t *rabbit) Consume(ctx context.Context, queue Queue, deliver func(Delivery)) (func(), error) {
	consuming, cancel := context.WithCancel(t.closed)
	declared, ended := make(chan error, 1), make(chan struct{})
	settle := func(err error) {
		select {
		case declared <- err:
		default:
		}
	}
	var delivering sync.Mutex
	t.workers.Go(func() {
		defer close(ended)
		t.keep(consuming, func(ctx context.Context, channel *amqp.Channel) error {
			defer func() { _ = channel.Close() }()
			deliveries, err := t.subscribe(channel, queue)
			if err == nil || refused(err) {
				settle(err)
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
		case <-time.After(closeTimeout): // the broker hangs; Close will end the connection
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
	if stop(); refused(err) {
		err = fmt.Errorf(
			"%w; check the account's permissions, and that the queue was made under the same bus.quorum_queues",
			err,
		)
	}
	return nil, fmt.Errorf("declare queue %s: %w", queue.Name, err)
}

// subscribe has messages acknowledged on delivery. Senders repeat what matters, and no work, however
// long, can run into the broker's acknowledgement timeout.
func (t *rabbit) subscribe(channel *amqp.Channel, queue Queue) (<-chan amqp.Delivery, error) {
	arguments := amqp.Table{}
	if queue.Private {
		arguments[amqp.QueueTTLArg] = privateQueueLife.Milliseconds()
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

// relay goes by user_id, which the broker lets no account set to another's name. A message upstream
// that has a controller's is one that a host has had the broker pass on from its own queue.
func (t *rabbit) relay(
	ctx context.Context, channel *amqp.Channel, queue Queue, deliveries <-chan amqp.Delivery, deliver func(Delivery),
) (err error) {
	for {
		select {
		case delivery, open := <-deliveries:
			switch host := hostOf(delivery.UserId); {
			case !open:
				return errors.New("the consumer of " + queue.Name + " was cut off")
			case delivery.UserId == "", delivery.Exchange != "" && host == "":
				t.log.Warn("dropped a message whose user_id does not vouch for it", "queue",
					queue.Name, "exchange", delivery.Exchange, "user_id", delivery.UserId)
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
