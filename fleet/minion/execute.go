package minion

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/ferry/ferry/fleet/protocol"
	"github.com/ferry/ferry/internal/process"
)

const (
	// signalExit plus a signal's number is the exit code of a process that it killed, as in a shell.
	signalExit = 128
	// killPatience is how long a killed process may take to go. One that is stuck in the kernel is left.
	killPatience = 5 * time.Second
)

// exitError is a function's own failure.
type exitError struct {
	code   int
	reason string
}

func (e exitError) Error() string { return cmp.Or(e.reason, fmt.Sprint("exit code ", e.code)) }

// mark is in the environment of a job's processes, and of no others.
func (m *minion) mark(job protocol.Job) []string {
	return []string{"FERRY_MINION_ID=" + m.name, "FERRY_JOB_ID=" + job.ID}
}

// execute runs a program until it exits, and kills its whole tree if ctx ends first.
func (j *job) execute(ctx context.Context, env []string, command ...string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	stdout, err := openPipe(&j.stdout)
	if err != nil {
		return err
	}
	defer stdout.finish()
	stderr, err := openPipe(&j.stderr)
	if err != nil {
		return err
	}
	defer stderr.finish()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = "/", slices.Concat(os.Environ(), env, j.mark(j.Job)), stdout.w, stderr.w
	child, err := process.Start(cmd)
	if err != nil {
		return fmt.Errorf("it could not be started: %w", err)
	}
	streaming, stopStreaming := context.WithCancel(ctx)
	defer stopStreaming()
	j.running.Go(func() { j.stream(streaming) })
	select {
	case <-child.Done():
		return exitOf(child.Wait())
	case <-ctx.Done():
	}
	tree{group: child.PID(), mark: j.mark(j.Job), pipes: []string{stdout.name(), stderr.name()}}.kill()
	select {
	case <-child.Done():
	case <-time.After(killPatience):
	}
	return ctx.Err()
}

func exitOf(err error) error {
	exit, exited := errors.AsType[*exec.ExitError](err)
	if !exited {
		return err
	}
	if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return exitError{
			signalExit + int(status.Signal()),
			fmt.Sprintf("it was ended by signal %d (%s)", status.Signal(), status.Signal()),
		}
	}
	return exitError{code: exit.ExitCode()}
}
