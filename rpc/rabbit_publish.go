package rpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferry/ferry/internal/wakeup"
)

var (
	errUnconfirmed = errors.New("the connection ended before the broker confirmed")
	errRefused     = errors.New("the broker refused the message")
)

// outgoing is a message on its way to the broker.
type outgoing struct {
	queue  string
	body   []byte
	ttl    time.Duration
	result chan error
}

// Publish hands the message to the publishing goroutine, because the library's own Publish can
// block past its context. A message whose confirm is lost with the connection is sent again.
func (t *rabbit) Publish(ctx context.Context, queue string, body []byte, ttl time.Duration) error {
	message := &outgoing{queue: queue, body: body, ttl: ttl, result: make(chan error, 1)}
	for outbox := t.outbox; ; {
		select {
		case outbox <- message:
			outbox = nil
		case err := <-message.result:
			if !errors.Is(err, errUnconfirmed) {
				return err
			}
			outbox = t.outbox
		case <-ctx.Done():
			return fmt.Errorf("the broker did not take the message: %w", ctx.Err())
		case <-t.closed.Done():
			return errClosed
		}
	}
}

// publishOn writes the outbox to one channel until that channel fails.
func (t *rabbit) publishOn(ctx context.Context, channel *amqp.Channel) error {
	if err := channel.Confirm(false); err != nil {
		return err
	}
	// The channel is closed in the background, because a blocked broker would not answer.
	defer func() { go func() { _ = channel.Close() }() }()
	opened := time.Now()
	pending := &unconfirmed{byTag: map[uint64]*outgoing{}, nacks: wakeup.New()}
	returns := channel.NotifyReturn(make(chan amqp.Return))
	confirms := channel.NotifyPublish(make(chan amqp.Confirmation))
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		pending.readConfirms(returns, confirms)
	}()
	closed := channel.NotifyClose(make(chan *amqp.Error, 1))
	defer func() {
		select {
		case reason := <-closed:
			pending.failOversized(reason)
		default:
		}
		pending.failAll()
	}()
	var exchange string
	if t.Host() != "" {
		exchange = upstream
	}

	for tag := uint64(0); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-ended:
			return errUnconfirmed
		case <-pending.nacks:
			// Reopen the channel. One that first used a quorum queue while its leader was dead keeps sending to
			// that dead node forever.
			if time.Since(opened) > reconnectDelay().Max {
				return errRefused
			}
		case message := <-t.outbox:
			tag++
			pending.add(tag, message)
			const mandatory, immediate = true, false
			err := channel.PublishWithContext(ctx, exchange, message.queue, mandatory, immediate, amqp.Publishing{
				ContentType: "application/json",
				UserId:      t.conn.account,
				MessageId:   strconv.FormatUint(tag, 10),
				Expiration:  strconv.FormatInt(max(message.ttl.Milliseconds(), 1), 10),
				Body:        message.body,
			})
			if err != nil {
				return err
			}
		}
	}
}

// unconfirmed holds the messages of one channel that the broker has not yet confirmed or refused.
type unconfirmed struct {
	mu    sync.Mutex
	byTag map[uint64]*outgoing
	nacks wakeup.Signal
}

func (u *unconfirmed) add(tag uint64, message *outgoing) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.byTag[tag] = message
}

// readConfirms reads both unbuffered streams in one goroutine, which keeps their order. The order matters
// because the broker first returns an unroutable message, and then confirms it as if all were well.
func (u *unconfirmed) readConfirms(returns <-chan amqp.Return, confirms <-chan amqp.Confirmation) {
	for returns != nil || confirms != nil {
		select {
		case returned, open := <-returns:
			if !open {
				returns = nil
			} else if tag, err := strconv.ParseUint(returned.MessageId, 10, 64); err == nil {
				u.resolve(tag, ErrUnroutable)
			}
		case confirm, open := <-confirms:
			switch {
			case !open:
				confirms = nil
			case confirm.Ack:
				u.resolve(confirm.DeliveryTag, nil)
			default:
				u.resolve(confirm.DeliveryTag, errRefused)
				u.nacks.Send()
			}
		}
	}
}

func (u *unconfirmed) resolve(tag uint64, err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if message, ok := u.byTag[tag]; ok {
		delete(u.byTag, tag)
		message.result <- err
	}
}

var oversized = regexp.MustCompile(`message size (\d+) is larger than`)

// failOversized fails the message whose size made the broker close the channel. If it were sent again, it
// would close the next channel too.
func (u *unconfirmed) failOversized(reason *amqp.Error) {
	match := oversized.FindStringSubmatch(cmp.Or(reason, &amqp.Error{}).Reason)
	if match == nil {
		return
	}
	size, _ := strconv.Atoi(match[1])
	u.mu.Lock()
	defer u.mu.Unlock()
	for tag, message := range u.byTag {
		if len(message.body) >= size {
			delete(u.byTag, tag)
			message.result <- fmt.Errorf("%w of %d bytes; raise max_message_size in rabbitmq.conf",
				errTooLarge, len(message.body))
		}
	}
}

func (u *unconfirmed) failAll() {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, message := range u.byTag {
		message.result <- errUnconfirmed
	}
	clear(u.byTag)
}
