// Package minion runs its master's orders on one host. It has no database and no broker, and listens
// on no port. Not for import by other programs.
package minion

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/monitor"
)

const (
	minReconnect = 200 * time.Millisecond
	maxReconnect = 5 * time.Second
)

type minion struct {
	cfg      config.Config
	log      *slog.Logger
	name     string
	identity protocol.Identity
	// machine and process are as in protocol.Hello. bootID changes when the host reboots.
	machine, process, bootID string
	journal                  *journal
	// alive ends when the minion stops. The minion then waits for the goroutines in running.
	alive   context.Context
	running sync.WaitGroup

	mu sync.Mutex
	// link is nil between connections. linkChanged is closed when link next changes.
	link        *link
	linkChanged chan struct{}
	// cancels has the cancel function of each running job, by the job's id.
	cancels map[string]context.CancelCauseFunc
}

// Run runs a minion until ctx ends, which also stops its jobs.
func Run(ctx context.Context, cfg config.Config, log *slog.Logger) error {
	lock, err := protocol.LockState(cfg.Minion.StatePath)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	m, err := open(ctx, cfg, log)
	if err != nil {
		return err
	}
	defer m.running.Wait()
	m.log.Info("the minion has started", "master", cfg.Minion.Master, "fingerprint", m.identity.Fingerprint)
	monitor.Of(ctx).AddCheck("master", m.checkLink)
	monitor.Of(ctx).Started()
	m.recoverJobs()
	m.stayConnected(ctx)
	return nil
}

func open(alive context.Context, cfg config.Config, log *slog.Logger) (m *minion, err error) {
	m = &minion{
		cfg:         cfg,
		log:         log,
		name:        cmp.Or(cfg.Minion.ID, cfg.Compute.Host),
		process:     rand.Text(),
		alive:       alive,
		bootID:      readText(cfg.Compute.BootIDFile),
		linkChanged: make(chan struct{}),
		cancels:     map[string]context.CancelCauseFunc{},
	}
	m.cfg.Minion.Token, err = config.Secret(cfg.Minion.Token, cfg.Minion.TokenFile)
	if errors.Is(err, fs.ErrNotExist) {
		log.Info("there is no minion.token_file; only a key that is not yet accepted needs it",
			"path", cfg.Minion.TokenFile)
	} else if err != nil {
		return nil, fmt.Errorf("minion.token_file: %w", err)
	}
	// The path must be absolute, because jobs run in another directory and are given paths inside this one.
	m.cfg.Minion.StatePath, err = filepath.Abs(cfg.Minion.StatePath)
	if err != nil {
		return nil, err
	}
	m.machine = protocol.Digest([]byte(readText("/etc/machine-id") +
		readText("/sys/class/dmi/id/product_uuid") + m.cfg.Minion.StatePath))
	m.identity, err = protocol.LoadIdentity(m.cfg.Minion.StatePath)
	if err != nil {
		return nil, err
	}
	m.journal, err = openJournal(m.path("journal"))
	return m, err
}

func (m *minion) path(parts ...string) string {
	return filepath.Join(m.cfg.Minion.StatePath, filepath.Join(parts...))
}

func (m *minion) stayConnected(ctx context.Context) {
	var logged string
	delay := backoff.Delay{Min: minReconnect, Max: maxReconnect}
	for {
		l, err := m.connect(ctx)
		if err == nil {
			began := time.Now()
			m.log.Info("connected to the master")
			logged, err = "", m.serve(ctx, l)
			if time.Since(began) > minReconnect {
				delay.Reset()
			}
		}
		if ctx.Err() == nil && err.Error() != logged {
			logged = err.Error()
			m.log.Warn("not connected to the master; trying again", "reason", err)
		}
		if delay.Wait(ctx) != nil {
			return
		}
	}
}
