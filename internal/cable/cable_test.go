package cable

import (
	"io"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestACutStallsOnlyItsDirectionAndLosesNothing(t *testing.T) {
	var cut atomic.Uint32
	ctx := With(t.Context(), func() Cut { return Cut(cut.Load()) })
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	near, err := Dial(ctx, new(net.Dialer), listener.Addr().String())
	require.NoError(t, err)
	defer func() { _ = near.Close() }()
	far, err := listener.Accept()
	require.NoError(t, err)
	defer func() { _ = far.Close() }()
	send := func(conn net.Conn, text string, within time.Duration) error {
		require.NoError(t, conn.SetWriteDeadline(time.Now().Add(within)))
		_, err := io.WriteString(conn, text)
		return err
	}
	receive := func(conn net.Conn, within time.Duration) string {
		require.NoError(t, conn.SetReadDeadline(time.Now().Add(within)))
		text := make([]byte, 3)
		n, _ := io.ReadFull(conn, text)
		return string(text[:n])
	}
	const brief, long = 50 * time.Millisecond, time.Minute

	cut.Store(uint32(TCPIn))
	require.NoError(t, send(far, "one", long))
	require.NoError(t, send(near, "two", long))
	assert.Equal(t, "two", receive(far, long))
	assert.Empty(t, receive(near, brief))
	_, err = Dial(ctx, &net.Dialer{Timeout: brief}, listener.Addr().String())
	assert.ErrorIs(t, err, os.ErrDeadlineExceeded)

	cut.Store(uint32(TCPOut))
	assert.Equal(t, "one", receive(near, long))
	assert.ErrorIs(t, send(near, "six", brief), os.ErrDeadlineExceeded)

	cut.Store(uint32(All | Power))
	assert.ErrorIs(t, send(near, "ten", long), net.ErrClosed)
}
