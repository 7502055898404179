package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"os/signal"
	"os/user"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"github.com/ferry/ferry/internal/backoff"
)

const cpuProfileTime = 10 * time.Second

// daemon handles the process-level duties of a master or a minion: the pid file, the switch of user, and the
// debugging signals.
type daemon struct{ statePath, pidFile, user string }

func (d daemon) run(ctx context.Context, stacks io.Writer, log *slog.Logger, work func() error) error {
	// Catch the signals before the pid file appears. Either one would otherwise end the process.
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGUSR1, syscall.SIGUSR2)
	if d.pidFile != "" {
		remove, err := writePIDFile(d.pidFile)
		if err != nil {
			return err
		}
		defer remove()
	}
	if d.user != "" {
		if err := d.switchUser(); err != nil {
			return fmt.Errorf("switch to the user %s: %w", d.user, err)
		}
	}
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	watching.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case received := <-signals:
				if received == syscall.SIGUSR1 {
					_ = pprof.Lookup("goroutine").WriteTo(stacks, 2)
				} else {
					watching.Go(func() { d.profile(ctx, log) })
				}
			}
		}
	})
	return work()
}

// writePIDFile locks the file, so that a second process cannot overwrite the pid of one that still runs.
func writePIDFile(path string) (remove func(), err error) {
	lock := flock.New(path, flock.SetPermissions(0o644))
	if held, err := lock.TryLock(); !held {
		return nil, cmp.Or(err, fmt.Errorf("the process in %s is still running", path))
	}
	remove = func() { _, _ = os.Remove(path), lock.Close() }
	return remove, os.WriteFile(path, fmt.Appendln(nil, os.Getpid()), 0o644)
}

// switchUser drops privileges to d.user. If the state directory does not exist, it first creates it for that
// account.
func (d daemon) switchUser() error {
	account, err := user.Lookup(d.user)
	if err != nil {
		return err
	}
	uid, uidErr := strconv.Atoi(account.Uid)
	gid, gidErr := strconv.Atoi(account.Gid)
	names, err := account.GroupIds()
	err = cmp.Or(uidErr, gidErr, err)
	if err != nil || uid == os.Geteuid() {
		return err
	}
	groups := make([]int, len(names))
	for i, name := range names {
		groups[i], err = strconv.Atoi(name)
		if err != nil {
			return err
		}
	}
	if _, err := os.Stat(d.statePath); errors.Is(err, fs.ErrNotExist) {
		err := cmp.Or(os.MkdirAll(filepath.Dir(d.statePath), 0o755),
			os.Mkdir(d.statePath, 0o700), os.Chown(d.statePath, uid, gid))
		if err != nil {
			return err
		}
	}
	return cmp.Or(syscall.Setgroups(groups), syscall.Setgid(gid), syscall.Setuid(uid),
		os.Setenv("HOME", account.HomeDir), os.Setenv("USER", account.Username), os.Setenv("LOGNAME", account.Username))
}

// profile writes a heap profile at once, and then a CPU profile that covers cpuProfileTime.
func (d daemon) profile(ctx context.Context, log *slog.Logger) {
	write := func(kind string, fill func(io.Writer) error) {
		file, err := os.CreateTemp(d.statePath, kind+"-"+time.Now().UTC().Format("20060102T150405Z")+"-*.pprof")
		if err != nil {
			log.Warn("cannot write a profile", "error", err)
		} else if err := cmp.Or(fill(file), file.Close()); err != nil {
			log.Warn("cannot write a profile", "error", errors.Join(err, os.Remove(file.Name())))
		} else {
			log.Info("wrote a profile", "path", file.Name())
		}
	}
	runtime.GC()
	write("heap", pprof.WriteHeapProfile)
	write("cpu", func(w io.Writer) error {
		if err := pprof.StartCPUProfile(w); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
		_ = backoff.Sleep(ctx, cpuProfileTime)
		return nil
	})
}
