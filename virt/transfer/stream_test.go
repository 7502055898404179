package transfer

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// echoInbox sends each text on its control stream back.
type echoInbox struct{ *dirInbox }

func (echoInbox) Control(_ context.Context, stream *Stream) {
	for {
		text, err := Receive[string](stream)
		if err != nil || Send(stream, text) != nil {
			return
		}
	}
}

func TestAMessageIsReadWhileItsStreamStaysOpen(t *testing.T) {
	r := newRig(t)
	r.peer.Ticket = "control"
	r.server.Admit("control", echoInbox{r.inbox})
	stream, err := NewSender(0, patience).OpenControl(t.Context(), r.peer, patience)
	require.NoError(t, err)
	stream.SetDeadline(time.Now().Add(patience))
	for _, text := range []string{"first", "", "two\nlines"} {
		require.NoError(t, Send(stream, text))
		echo, err := Receive[string](stream)
		require.NoError(t, err)
		assert.Equal(t, text, echo)
	}
}

func TestARefusalIsForgottenOnceAControlStreamIsOpened(t *testing.T) {
	r, sender := newRig(t), NewSender(0, patience)
	r.peer.Ticket, r.inbox.refuse = "control", errors.New("the disk is full")
	r.server.Admit(r.peer.Ticket, echoInbox{r.inbox})
	for range 2 { // The second attempt would find the file.
		_, err := r.send(t.Context(), sender, random(100))
		require.ErrorContains(t, err, "the disk is full")
	}
	_, err := sender.OpenControl(t.Context(), r.peer, patience)
	require.NoError(t, err)
	_, err = r.send(t.Context(), sender, random(100))
	require.NoError(t, err)
}

func TestAControlStreamNeedsItsTicket(t *testing.T) {
	r := newRig(t)
	r.server.Admit("control", echoInbox{r.inbox})
	r.peer.Ticket = "another"
	_, err := NewSender(0, patience).OpenControl(t.Context(), r.peer, patience)
	var refused *RefusedError
	require.ErrorAs(t, err, &refused)
}
