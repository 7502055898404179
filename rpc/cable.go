package rpc

import (
	"context"
	"errors"
	"time"

	"github.com/ferry/ferry/internal/cable"
)

var errCut = errors.New("the host's cable to the broker is cut")

// cabled is the transport of a host of `ferry dev`. It loses the messages that its cable does not pass.
type cabled struct {
	Transport
	cable cable.Cable
}

// Through returns a transport that is reached through a cable. With no cable, that is t itself.
func Through(c cable.Cable, t Transport) Transport {
	if c == nil {
		return t
	}
	return cabled{t, c}
}

func (t cabled) Publish(ctx context.Context, queue string, body []byte, ttl time.Duration) error {
	if t.cable.Blocks(cable.BrokerOut) {
		return errCut
	}
	return t.Transport.Publish(ctx, queue, body, ttl)
}

func (t cabled) Consume(ctx context.Context, queue Queue, deliver func(Delivery)) (func(), error) {
	return t.Transport.Consume(ctx, queue, func(delivery Delivery) {
		if !t.cable.Blocks(cable.BrokerIn) {
			deliver(delivery)
		}
	})
}

func (t cabled) Check() error {
	if t.cable.Blocks(cable.BrokerOut | cable.BrokerIn) {
		return errCut
	}
	return t.Transport.Check()
}
