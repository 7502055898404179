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

// fakeMaster is a master that sends only what a test tells it to.
type fakeMaster struct {
	t        *testing.T
	identity protocol.Identity
	listener net.Listener
	session  *yamux.Session
	// now is the master's clock, which is years away from the minion's.
	now time.Time
}

// startMinion starts a minion and accepts its connection.
func (s *fakeMaster) startMinion(cfg config.Config) (stop func()) {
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

func (s *fakeMaster) next() (request protocol.Request) {
	stream, err := s.session.Accept()
	require.NoError(s.t, err)
	protocol.Answer(stream, func(r protocol.Request) (protocol.Reply, error) {
		request = r
		return protocol.Reply{}, nil
	})
	return request
}

// outcomeOf waits for a job's result. It skips the results of other jobs, which the minion sends again if
// their acknowledgement was cut off.
func (s *fakeMaster) outcomeOf(id string) execution.Outcome {
	for {
		if result := s.next().Result; result != nil && result.Job.ID == id {
			return result.Outcome
		}
	}
}

func (s *fakeMaster) deliver(key ed25519.PrivateKey, order protocol.Order) error {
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
	master := &fakeMaster{t: t, identity: identity, listener: listener, now: time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC)}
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

	stop := master.startMinion(cfg)
	assert.Equal(t, execution.TargetOK, send(order("a"), order("a")))
	elsewhere, cancelled := order("elsewhere"), order("cancelled")
	elsewhere.Minion, cancelled.Cancel = "host2", true
	assert.ErrorContains(t, master.deliver(identity.Key, elsewhere), `the order is for "host2"`)
	assert.ErrorContains(t, master.deliver(ed25519.NewKeyFromSeed(make([]byte, 32)), order("forged")), "signature")
	assert.Equal(t, execution.TargetCancelled, send(cancelled))
	stop()

	stop = master.startMinion(cfg)
	assert.Equal(t, execution.TargetOK, send(order("a"), order("cancelled"), order("b")), "after a restart")
	stop()

	require.NoError(t, os.Remove(filepath.Join(cfg.Minion.StatePath, "journal")))
	master.now = master.now.AddDate(0, 0, 2)
	stop = master.startMinion(cfg)
	assert.Equal(t, execution.TargetUndelivered, send(order("a")), "after its expiry, when the journal has forgotten it")
	stop()

	ran, err := os.ReadFile(runs)
	require.NoError(t, err)
	assert.Equal(t, "a\nb\n", string(ran))
}

func TestEveryFunctionHasCode(t *testing.T) {
	assert.Equal(t, slices.Sorted(maps.Keys(protocol.Functions)), slices.Sorted(maps.Keys(functions)))
}

// FuzzOrders checks that a minion takes only a signed order that names it, and that any such order ends in a
// final status.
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
	// This keeps the fuzzer's input from being run as a command line.
	cfg.Fleet.ScriptsOnly = true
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
		signature := ed25519.Sign(key, append([]byte(prefix), encoded...))
		err = m.handleOrder(l, protocol.Delivery{Order: encoded, Signature: signature})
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
