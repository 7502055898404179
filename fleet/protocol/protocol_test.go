package protocol

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	"encoding/binary"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/cloud/execution"
)

func TestTheSignatureCoversEveryByteOfAnOrder(t *testing.T) {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	order := Order{
		Job: Job{ID: "id"}, Minion: "host1", Expires: time.Unix(1, 0).UTC(), Timeout: time.Second,
		Function: ScriptRun, Args: [][]byte{[]byte("patch"), {0xff}}, Script: Digest(nil),
	}
	delivery, err := Sign(private, order)
	require.NoError(t, err)
	opened, err := delivery.Open(public, "host1")
	require.NoError(t, err)
	assert.Equal(t, order, opened)
	for i := range delivery.Order {
		delivery.Order[i] ^= 1
		_, err := delivery.Open(public, "host1")
		require.ErrorContains(t, err, "signature")
		delivery.Order[i] ^= 1
	}
}

// FuzzFrames checks that reading a frame consumes exactly its own bytes, and that it is written back as the
// same message.
func FuzzFrames(f *testing.F) {
	for _, request := range []Request{
		{Script: "a"}, {Result: &Result{Outcome: execution.Outcome{Stdout: []byte{0xff}, ExitCode: new(1)}}},
	} {
		var frame bytes.Buffer
		require.NoError(f, Write(&frame, request))
		f.Add(append(frame.Bytes(), "next"...))
	}
	f.Add([]byte("\xff\xff\xff\xff{}"))
	f.Add([]byte("\x00\x00\x00\x03{}"))
	f.Fuzz(func(t *testing.T, data []byte) {
		stream := bytes.NewReader(data)
		request, err := Read[Request](stream, MaxGreeting)
		require.LessOrEqual(t, len(data)-stream.Len(), 4+MaxGreeting)
		if err != nil {
			return
		}
		require.EqualValues(t, 4+binary.BigEndian.Uint32(data), len(data)-stream.Len())
		var first, second bytes.Buffer
		require.NoError(t, Write(&first, request))
		again, err := Read[Request](bytes.NewReader(first.Bytes()), MaxFrame)
		require.NoError(t, cmp.Or(err, Write(&second, again)))
		require.Equal(t, first.String(), second.String())
	})
}
