package transfer

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/test/services"
)

const patience = time.Minute

// dirInbox moves each file into a directory.
type dirInbox struct {
	dir    string
	refuse error
}

func (in *dirInbox) Expect(_ context.Context, name string, _, _ int64) (string, error) {
	if _, err := os.Stat(filepath.Join(in.dir, name)); err == nil {
		return "", nil
	}
	return filepath.Join(in.dir, name+".part"), nil
}

func (in *dirInbox) Accept(_ context.Context, name, path string) error {
	return errors.Join(in.refuse, os.Rename(path, filepath.Join(in.dir, name)))
}

// rig is a receiver behind a proxy.
type rig struct {
	t       *testing.T
	inbox   *dirInbox
	server  *Server
	address string
	proxy   *services.Proxy
	peer    wire.Peer
	stop    func()
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{t: t, inbox: &dirInbox{dir: t.TempDir()}, address: "127.0.0.1:" + services.FreePort(t)}
	r.proxy = services.StartProxy(t, r.address)
	r.start()
	r.peer = wire.Peer{Address: r.proxy.Address, Fingerprint: r.server.Fingerprint, Ticket: "ticket"}
	return r
}

func (r *rig) start() {
	server, err := NewServer(filepath.Join(r.inbox.dir, "key"), patience, slog.New(slog.DiscardHandler))
	require.NoError(r.t, err)
	listener, err := net.Listen("tcp", r.address)
	require.NoError(r.t, err)
	server.Admit("ticket", r.inbox)
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { server.Serve(ctx, listener) })
	r.server, r.stop = server, func() { cancel(); serving.Wait() }
	r.t.Cleanup(r.stop)
}

// after calls fn once, with the data that takes the proxy's total past n bytes.
func (r *rig) after(n int64, fn func(data []byte) bool) {
	var seen atomic.Int64
	alter := func(data []byte) bool {
		total := seen.Add(int64(len(data)))
		if total > n && total-int64(len(data)) <= n {
			return fn(data)
		}
		return true
	}
	r.proxy.Alter.Store(&alter)
}

func (r *rig) send(ctx context.Context, sender *Sender, content []byte) (int64, error) {
	path := filepath.Join(r.t.TempDir(), "source")
	require.NoError(r.t, os.WriteFile(path, content, 0o600))
	return sender.Send(ctx, r.peer, "disk", path, func(int64) {})
}

// delivers sends content, which must arrive exactly, and returns the bytes that it took.
func (r *rig) delivers(sender *Sender, content []byte) int {
	sent, err := r.send(r.t.Context(), sender, content)
	require.NoError(r.t, err)
	got, err := os.ReadFile(filepath.Join(r.inbox.dir, "disk"))
	require.NoError(r.t, err)
	require.True(r.t, bytes.Equal(content, got), "the file changed on its way")
	return int(sent)
}

func random(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.Read(data)
	return data
}

func TestZerosAreNotSentAndNorIsAFileThatHasArrived(t *testing.T) {
	r := newRig(t)
	content := make([]byte, 32<<20+123)
	copy(content[5<<20+17:], random(1<<20))
	assert.Less(t, r.delivers(NewSender(0, patience), content), 1<<20+32<<10)
	assert.Less(t, r.delivers(NewSender(0, patience), content), 4<<10)
}

func TestAConnectionCarriesTheNextFileUnderItsOwnTicket(t *testing.T) {
	r, sender := newRig(t), NewSender(0, patience)
	again := func() int {
		require.NoError(t, os.Remove(filepath.Join(r.inbox.dir, "disk")))
		return r.delivers(sender, random(100))
	}
	r.delivers(sender, random(100))
	r.server.Revoke("ticket")
	r.server.Admit("next", r.inbox)
	r.peer.Ticket = "next"
	again()
	r.proxy.Cut()
	assert.Greater(t, again(), 1000, "a connection that was cut is replaced, with a handshake")
	r.peer.Ticket = "ticket"
	_, err := r.send(t.Context(), sender, random(100))
	require.ErrorContains(t, err, "has expired")
}

func TestACutOrACorruptedConnectionResumes(t *testing.T) {
	for name, spoil := range map[string]func([]byte) bool{
		"cut":       func([]byte) bool { return false },
		"corrupted": func(data []byte) bool { data[len(data)/2] ^= 1; return true },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			var spoilt atomic.Bool
			r.after(48<<20, func(data []byte) bool { spoilt.Store(true); return spoil(data) })
			assert.Less(t, r.delivers(NewSender(0, patience), random(64<<20)), 96<<20, "it did not start over")
			assert.True(t, spoilt.Load())
		})
	}
}

func TestARestartOfBothEndsResumes(t *testing.T) {
	r := newRig(t)
	content := random(64 << 20)
	ctx, kill := context.WithCancel(t.Context())
	r.after(48<<20, func([]byte) bool { kill(); return false })
	_, err := r.send(ctx, NewSender(0, patience), content)
	require.ErrorIs(t, err, context.Canceled)
	r.stop()
	r.start()
	assert.Less(t, r.delivers(NewSender(0, patience), content), 40<<20)
}

func TestAChunkThatFailsItsChecksumIsNotWritten(t *testing.T) {
	var stream bytes.Buffer
	for _, chunk := range []struct {
		offset     int64
		data, good string
	}{{0, "good", "good"}, {4, "evil", "nice"}} {
		require.NoError(t,
			binary.Write(&stream, binary.BigEndian, chunkHeader{
				Offset: chunk.offset, Length: 4, Checksum: checksum(chunk.offset, []byte(chunk.good)),
			}))
		stream.WriteString(chunk.data)
	}
	path := filepath.Join(t.TempDir(), "part")
	part, err := openPartial(path, 8)
	require.NoError(t, err)
	defer part.close()
	conn, _ := net.Pipe()
	require.ErrorIs(t,
		(&incomingFile{conn: tls.Server(conn, nil), reader: bufio.NewReader(&stream)}).readChunks(part, 8), errCorrupt)
	assert.EqualValues(t, 4, part.offset.Load(), "the next connection starts at the bad chunk")
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, "good\x00\x00\x00\x00", string(content))
}

func TestRefusalsNameTheirCause(t *testing.T) {
	for cause, spoil := range map[string]func(*rig){
		"ticket is wrong":  func(r *rig) { r.peer.Ticket = "guess" },
		"or has expired":   func(r *rig) { r.server.Revoke("ticket") },
		"has fingerprint":  func(r *rig) { r.peer.Fingerprint = "another host's" },
		"the disk is full": func(r *rig) { r.inbox.refuse = errors.New("the disk is full") },
		"made no progress": func(r *rig) { r.stop() },
	} {
		t.Run(cause, func(t *testing.T) {
			r := newRig(t)
			spoil(r)
			_, err := r.send(t.Context(), NewSender(0, 5*time.Second), random(1<<20))
			var refused *RefusedError
			require.ErrorAs(t, err, &refused)
			assert.Contains(t, refused.Reason, cause)
		})
	}
}

func TestASlowTransferOutlastsItsStallTimeout(t *testing.T) {
	r := newRig(t)
	const stall = 4 * time.Second
	began := time.Now()
	r.delivers(NewSender(100<<10, stall), random(600<<10))
	assert.Greater(t, time.Since(began), stall, "the cap held it back")
}

func TestDataIsCompressedWhenTheLinkIsSlow(t *testing.T) {
	r := newRig(t)
	assert.Less(t, r.delivers(NewSender(256<<10, patience), bytes.Repeat([]byte("compressible "), 1<<19)), 1<<20)
}

func TestCompressionIsRarelyTriedWhenItDoesNotPay(t *testing.T) {
	var c compressor
	chunk, packed := bytes.Repeat([]byte("compressible "), 1<<12), 0
	for range 1000 {
		c.sent(len(chunk), time.Nanosecond)
		if c.compress(chunk) != nil {
			packed++
		}
	}
	assert.Less(t, packed, 40)
}
