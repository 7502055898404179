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
	// signalExit is added to a signal's number to give the exit code of a process that the signal killed, as in
	// a shell.
	signalExit = 128
	// killTimeout is how long to wait for a killed process to exit. One that is stuck in the kernel is left
	// behind.
	killTimeout = 5 * time.Second
)

// exitError means that a function ran and failed, with an exit code.
type exitError struct {
	code   int
	reason string
}

func (e exitError) Error() string { return cmp.Or(e.reason, fmt.Sprint("exit code ", e.code)) }

// jobEnv returns the environment variables that identify a job's processes. No other process has them.
func (m *minion) jobEnv(job protocol.Job) []string {
	return []string{"FERRY_MINION_ID=" + m.name, "FERRY_JOB_ID=" + job.ID}
}

// execute runs a program until it exits, and kills its whole process tree if ctx ends first.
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
	cmd.Dir = "/"
	cmd.Env = slices.Concat(os.Environ(), env, j.jobEnv(j.Job))
	cmd.Stdout, cmd.Stderr = stdout.w, stderr.w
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
	processTree{group: child.PID(), env: j.jobEnv(j.Job), pipes: []string{stdout.name(), stderr.name()}}.kill()
	select {
	case <-child.Done():
	case <-time.After(killTimeout):
	}
	return ctx.Err()
}

func exitOf(err error) error {
	exit, exited := errors.AsType[*exec.ExitError](err)
	if !exited {
		return err
	}
	status, ok := exit.Sys().(syscall.WaitStatus)
	if ok && status.Signaled() {
		return exitError{
			signalExit + int(status.Signal()),
			fmt.Sprintf("it was ended by signal %d (%s)", status.Signal(), status.Signal()),
		}
	}
	return exitError{code: exit.ExitCode()}
}
