//go:build soak

package moves_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/test/services"
)

// injectedFault records a fault's kind and how long it lasted.
type injectedFault struct {
	kind       string
	from, till time.Time
}

const fullDisk = "a full disk"

// signal sends a signal to the process that a pid file names, and returns its PID, or 0 if none was sent. A
// process in another mount namespace is skipped, because it has only reused the PID.
func (c *cloud) signal(name string, signal syscall.Signal) (pid int) {
	text, _ := os.ReadFile(c.path("run", name+".pid"))
	pid, _ = strconv.Atoi(strings.TrimSpace(string(text)))
	namespace, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", pid))
	own, _ := os.Readlink("/proc/self/ns/mnt")
	if namespace != own || syscall.Kill(pid, signal) != nil {
		return 0
	}
	return pid
}

// faults returns a function for each kind of fault. Each function returns once its fault is over.
func (c *cloud) faults(random *rand.Rand) map[string]func() {
	pick := func(names ...string) string { return names[random.IntN(len(names))] }
	resumeAfter := func(pid int, d time.Duration) {
		if pid != 0 {
			time.Sleep(d)
			assert.NoError(c.t, syscall.Kill(pid, syscall.SIGCONT))
		}
	}
	restart := func(d *services.Daemon) func() { return func() { d.Kill(c.t); d.Start(c.t) } }
	faults := map[string]func(){
		"kill -9 of a conductor": func() { c.signal(pick("conductor", "conductor-2"), syscall.SIGKILL) },
		"kill -9 of an agent":    func() { c.signal(pick(c.names...), syscall.SIGKILL) },
		"kill -9 of an API or scheduler": func() {
			c.signal(pick("api", "api-2", "scheduler", "scheduler-2"), syscall.SIGKILL)
		},
		"kill -9 of the database": restart(c.database.Daemon),
		"kill -9 of the broker":   restart(c.broker.Daemon),
		"SIGTERM of a conductor":  func() { c.signal(pick("conductor", "conductor-2"), syscall.SIGTERM) },
		"SIGSTOP past a lease": func() {
			resumeAfter(c.signal(pick("conductor", "conductor-2"), syscall.SIGSTOP), 9*time.Second)
		},
		"SIGSTOP of an agent": func() { resumeAfter(c.signal(pick(c.names...), syscall.SIGSTOP), 4*time.Second) },
		"cut connections":     func() { c.proxies[random.IntN(len(c.proxies))].Cut() },
		fullDisk:              func() { c.fillDisk(pick(c.names...), 3*time.Second) },
	}
	if c.real {
		faults["kill -9 of libvirtd"] = func() { c.signal("libvirtd-"+pick(c.names...), syscall.SIGKILL) }
	}
	return faults
}

func (c *cloud) fillDisk(host string, d time.Duration) {
	ballast, err := os.Create(c.path("hosts", host, "state", "ballast"))
	require.NoError(c.t, err)
	block := make([]byte, 1<<20)
	for deadline := time.Now().Add(d); time.Now().Before(deadline); {
		if _, err := ballast.Write(block); err != nil {
			require.ErrorIs(c.t, err, syscall.ENOSPC)
			time.Sleep(20 * time.Millisecond)
		}
	}
	require.NoError(c.t, errors.Join(ballast.Close(), os.Remove(ballast.Name())))
}

// injectFaults injects the faults in shuffled rounds until ctx ends. Kills of a conductor, an agent or
// libvirtd are over at once, so they come three times as often. Before each fault it waits until the given
// number of further moves have ended, and until a move is under way.
func (c *cloud) injectFaults(ctx context.Context, random *rand.Rand, every int64) (injected []injectedFault) {
	faults := c.faults(random)
	kinds := slices.Sorted(maps.Keys(faults))
	for _, kind := range slices.Clone(kinds) {
		if strings.HasSuffix(kind, "9 of a conductor") ||
			strings.HasSuffix(kind, "9 of an agent") || strings.HasSuffix(kind, "libvirtd") {
			kinds = append(kinds, kind, kind)
		}
	}
	for {
		random.Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
		for _, kind := range kinds {
			var err error
			for due := c.movesEnded(ctx) + every; err == nil && c.movesEnded(ctx) < due; {
				err = backoff.Sleep(ctx, 100*time.Millisecond)
			}
			for moving := false; err == nil && !moving; {
				err = backoff.Sleep(ctx, time.Duration(random.Int64N(int64(time.Second))))
				moving, _ = db.Exists[operationdb.Operation](c.DB.Read(ctx).
					Where("kind = 'move' AND state IN ?", operationdb.Unfinished))
			}
			if err != nil {
				return injected
			}
			from := time.Now()
			faults[kind]()
			injected = append(injected, injectedFault{kind, from, time.Now()})
		}
	}
}

// movesEnded counts the moves that have ended. It retries while the database is down.
func (c *cloud) movesEnded(ctx context.Context) (n int64) {
	for c.DB.Read(ctx).Model(&operationdb.Operation{}).
		Where("kind = 'move' AND finished_at IS NOT NULL").Count(&n).Error != nil {
		if backoff.Sleep(ctx, 100*time.Millisecond) != nil {
			break
		}
	}
	return n
}
