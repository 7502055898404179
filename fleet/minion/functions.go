package minion

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry/ferry/fleet/protocol"
)

// functions has the code for each of protocol.Functions. protocol.CheckCall has already checked the
// arguments. A function prints to the job's stdout and stderr, and succeeds by returning nil.
var functions = map[string]func(context.Context, *job) error{
	"test.ping": func(_ context.Context, j *job) error { return j.println("True") },
	"cmd.run": func(ctx context.Context, j *job) error {
		return j.execute(ctx, nil, "/bin/sh", "-c", "--", j.arg(0))
	},
	protocol.ScriptRun:    runScript,
	"grains.items":        func(_ context.Context, j *job) error { return j.printAll(j.grains()) },
	"grains.get":          func(_ context.Context, j *job) error { return j.printOne("grain", j.grains()) },
	"pillar.items":        func(_ context.Context, j *job) error { return j.printAll(j.Pillar) },
	"pillar.get":          func(_ context.Context, j *job) error { return j.printOne("pillar key", j.Pillar) },
	"status.uptime":       printUptime,
	"service.status":      func(ctx context.Context, j *job) error { return j.systemctl(ctx, "is-active", j.arg(0)) },
	"service.restart":     restartService,
	protocol.SystemReboot: reboot,
}

func (j *job) arg(i int) string { return string(j.Args[i]) }

func (j *job) println(text string) error {
	_, err := fmt.Fprintln(&j.stdout, text)
	return err
}

func printJSON[T any](j *job, value T) error {
	encoder := json.NewEncoder(&j.stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

func (j *job) printAll(pairs map[string]string) error {
	if len(pairs) == 0 {
		return j.println("{}")
	}
	return printJSON(j, pairs)
}

func (j *job) printOne(kind string, pairs map[string]string) error {
	if value, has := pairs[j.arg(0)]; has {
		return j.println(value)
	}
	if len(j.Args) > 1 {
		return j.println(j.arg(1))
	}
	return exitError{1, fmt.Sprintf("it has no %s %q", kind, j.arg(0))}
}

func printUptime(_ context.Context, j *job) error {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return err
	}
	since := time.Now().Add(-time.Duration(info.Uptime) * time.Second)
	// A host of `ferry dev` has its own boot id file, and counts as booted when that file was written.
	if path := j.cfg.Compute.BootIDFile; !strings.HasPrefix(path, "/proc/") {
		if file, err := os.Stat(path); err == nil {
			since = file.ModTime()
		}
	}
	return printJSON(j, struct {
		Seconds int64     `json:"seconds"`
		Since   time.Time `json:"since"`
	}{int64(time.Since(since).Seconds()), since.UTC().Truncate(time.Second)})
}

func (j *job) systemctl(ctx context.Context, args ...string) error {
	return j.execute(ctx, nil, slices.Concat(j.cfg.Minion.Systemctl, args)...)
}

// reboot never returns success. The minion reports that at its next start, when it finds a new boot id.
func reboot(ctx context.Context, j *job) error {
	if j.bootID == "" {
		return fmt.Errorf("it was not started: without %s a reboot could not be told from a restart",
			j.cfg.Compute.BootIDFile)
	}
	err := j.systemctl(ctx, "reboot")
	if err != nil && !killed(err) {
		return err
	}
	<-ctx.Done()
	return ctx.Err()
}

// killed reports whether a signal ended a command. A shutdown may kill the very command that asked for it.
func killed(err error) bool {
	exit, exited := errors.AsType[exitError](err)
	return exited && exit.code >= signalExit
}

// restartsMinion reports whether an order restarts the service that runs this process. The minion reports the
// success of such an order at its next start.
func restartsMinion(order protocol.Order) bool {
	if order.Function != "service.restart" || len(order.Args) == 0 {
		return false
	}
	unit := strings.TrimSuffix(string(order.Args[0]), ".service") + ".service"
	return unit == "ferry-minion.service" || strings.HasSuffix(readText("/proc/self/cgroup"), "/"+unit)
}

func restartService(ctx context.Context, j *job) error {
	err := j.systemctl(ctx, "restart", j.arg(0))
	if killed(err) && restartsMinion(j.Order) {
		<-ctx.Done()
		return ctx.Err()
	}
	return err
}
