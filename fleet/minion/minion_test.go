package minion

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"encoding/json"
	"log/slog"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/yamux"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/internal/cloud/execution"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/durable"
)

var quiet = slog.New(slog.DiscardHandler)

func testConfig(t testing.TB) config.Config {
	cfg := config.Default()
	cfg.Minion.ID, cfg.Minion.StatePath, cfg.Minion.Systemctl = "host1", t.TempDir(), config.List{"/bin/false"}
	return cfg
}

// standIn is a master that says only what a test tells it to.
type standIn struct {
	t        *testing.T
	identity protocol.Identity
	listener net.Listener
	session  *yamux.Session
	// now is its clock, which is years from the minion's.
	now time.Time
}

// meet starts a minion and greets it.
func (s *standIn) meet(cfg config.Config) (stop func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(s.t, Run(ctx, cfg, quiet)) })
	raw, err := s.listener.Accept()
	require.NoError(s.t, err)
	conn := tls.Server(raw, s.identity.TLS())
	_, err = protocol.Read[protocol.Hello](conn, protocol.MaxGreeting)
	require.NoError(s.t, cmp.Or(err, protocol.Write(conn, protocol.Welcome{State: execution.KeyAccepted, Now: s.now})))
	s.session, err = protocol.Multiplex(conn, yamux.Server, time.Hour)
	require.NoError(s.t, err)
	_, err = protocol.Call(s.t.Context(), s.session, protocol.Delivery{})
	require.ErrorContains(s.t, err, "signature", "a minion answers orders while it waits for the answer to its start")
	return func() { cancel(); running.Wait() }
}

func (s *standIn) next() (request protocol.Request) {
	stream, err := s.session.Accept()
	require.NoError(s.t, err)
	protocol.Answer(stream, func(r protocol.Request) (protocol.Reply, error) {
		request = r
		return protocol.Reply{}, nil
	})
	return request
}

// outcomeOf passes over a result that is sent again because its acknowledgement was cut off.
func (s *standIn) outcomeOf(id string) execution.Outcome {
	for {
		if result := s.next().Result; result != nil && result.Job.ID == id {
			return result.Outcome
		}
	}
}

func (s *standIn) deliver(key ed25519.PrivateKey, order protocol.Order) error {
	delivery, err := protocol.Sign(key, order)
	require.NoError(s.t, err)
	_, err = protocol.Call(s.t.Context(), s.session, delivery)
	return err
}

func TestH5ASignedJobNeverRunsAgain(t *testing.T) {
	identity, err := protocol.LoadIdentity(t.TempDir())
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	master := &standIn{t: t, identity: identity, listener: listener, now: time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC)}
	cfg, runs := testConfig(t), filepath.Join(t.TempDir(), "runs")
	cfg.Minion.Master = listener.Addr().String()
	order := func(id string) protocol.Order {
		return protocol.Order{
			Job:      protocol.Job{ID: id},
			Minion:   "host1",
			Expires:  time.Date(2001, 1, 2, 0, 0, 0, 0, time.UTC),
			Timeout:  time.Hour,
			Function: "cmd.run",
			Args:     [][]byte{[]byte("echo $FERRY_JOB_ID >> '" + runs + "'")},
		}
	}
	send := func(orders ...protocol.Order) execution.TargetStatus {
		for _, o := range orders {
			require.NoError(t, master.deliver(identity.Key, o))
		}
		return master.outcomeOf(orders[len(orders)-1].Job.ID).Status
	}

	stop := master.meet(cfg)
	assert.Equal(t, execution.TargetOK, send(order("a"), order("a")))
	elsewhere, cancelled := order("elsewhere"), order("cancelled")
	elsewhere.Minion, cancelled.Cancel = "host2", true
	assert.ErrorContains(t, master.deliver(identity.Key, elsewhere), `the order is for "host2"`)
	assert.ErrorContains(t, master.deliver(ed25519.NewKeyFromSeed(make([]byte, 32)), order("forged")), "signature")
	assert.Equal(t, execution.TargetCancelled, send(cancelled))
	stop()

	stop = master.meet(cfg)
	assert.Equal(t, execution.TargetOK, send(order("a"), order("cancelled"), order("b")), "after a restart")
	stop()

	require.NoError(t, os.Remove(filepath.Join(cfg.Minion.StatePath, "journal")))
	master.now = master.now.AddDate(0, 0, 2)
	stop = master.meet(cfg)
	assert.Equal(t, execution.TargetUndelivered, send(order("a")), "after its expiry, when the journal has forgotten it")
	stop()

	ran, err := os.ReadFile(runs)
	require.NoError(t, err)
	assert.Equal(t, "a\nb\n", string(ran))
}

func TestEveryFunctionHasCode(t *testing.T) {
	assert.Equal(t, slices.Sorted(maps.Keys(protocol.Functions)), slices.Sorted(maps.Keys(functions)))
}

// Only a signed order for this minion is taken, and whatever it holds, it ends in a final status.
func FuzzOrders(f *testing.F) {
	for name := range protocol.Functions {
		seed, err := json.Marshal(protocol.Order{
			Job: protocol.Job{ID: "id"}, Minion: "host1", Expires: time.Unix(1, 0), Timeout: time.Second, Function: name,
			Args: [][]byte{[]byte("os")}, Script: "../key.pem", Pillar: map[string]string{"os": "x"},
		})
		require.NoError(f, err)
		f.Add(seed, true)
		f.Add(seed, false)
	}
	key, cfg := ed25519.NewKeyFromSeed(make([]byte, 32)), testConfig(f)
	cfg.Fleet.ScriptsOnly = true // so that no input becomes a command line
	f.Fuzz(func(t *testing.T, encoded []byte, signed bool) {
		require.NoError(t, durable.Remove(filepath.Join(cfg.Minion.StatePath, "journal")))
		ctx, stop := context.WithCancel(t.Context())
		m, err := open(ctx, cfg, quiet)
		require.NoError(t, err)
		prefix := "ferry order 1\x00"
		if !signed {
			prefix = ""
		}
		l := &link{key: key.Public().(ed25519.PublicKey), masterTime: time.Unix(0, 0), greeted: time.Now()}
		err = m.take(l, protocol.Delivery{Order: encoded, Signature: ed25519.Sign(key, append([]byte(prefix), encoded...))})
		stop()
		m.running.Wait()
		taken := m.journal.unfinished()
		if err != nil {
			require.Empty(t, taken)
			return
		}
		require.True(t, signed)
		require.Len(t, taken, 1)
		require.True(t, taken[0].Outcome.Status.Final())
	})
}
