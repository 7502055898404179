package standby

import (
	"context"
	"encoding/gob"
	"time"

	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// link is the sender's connection to a standby. It stays open between rounds, so that an idle guest costs a few bytes.
type link struct {
	requests *gob.Encoder
	replies  *gob.Decoder
	close    context.CancelFunc
	// state is what the standby last said that it holds.
	state state
}

// connect opens a link, which lasts until it is closed. ctx bounds only the attempt.
func (s *sender) connect(ctx context.Context) (*link, error) {
	alive, closeLink := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, closeLink)()
	transfers, timeout := s.service.Sender, s.service.StallTimeout
	stream, err := transfers.OpenControl(alive, s.Peer, timeout)
	if err != nil {
		closeLink()
		return nil, unreachable(err)
	}
	stream.SetDeadline(time.Now().Add(timeout))
	l := &link{
		requests: gob.NewEncoder(transfers.Throttle(alive, stream, &s.sent)), replies: gob.NewDecoder(stream),
		close: closeLink,
	}
	if _, err := l.receive(); err != nil {
		closeLink()
		return nil, err
	}
	return l, nil
}

// farEnd marks a failure of the standby's host, or of the way to it. Only those are a reason to replace a standby.
type farEnd struct{ error }

func (f farEnd) Unwrap() error { return f.error }

func unreachable(cause error) error {
	return farEnd{fault.Hide(fault.Unavailable, "the standby cannot be reached", cause)}
}

// send sends a request that is not answered. If that fails, the standby may have said why.
func (l *link) send(r request) error {
	err := l.requests.Encode(r)
	if err == nil {
		return nil
	}
	if _, cause := l.receive(); cause != nil && !fault.Is(cause, fault.Unavailable) {
		return cause
	}
	return unreachable(err)
}

func (l *link) call(r request) (reply, error) {
	if err := l.send(r); err != nil {
		return reply{}, err
	}
	return l.receive()
}

func (l *link) receive() (answer reply, _ error) {
	if err := l.replies.Decode(&answer); err != nil {
		return answer, unreachable(err)
	}
	if answer.Error != nil {
		failure, _ := wire.DecodeFailure(answer.Error)
		if failure.Kind == fault.Internal || failure.Kind == fault.NoSpace {
			failure = fault.Hide(fault.Refused, "the standby's host could not store the changes", failure)
		}
		return answer, farEnd{failure}
	}
	if answer.State != nil {
		l.state = *answer.State
	}
	return answer, nil
}
