// Package process runs child processes that never outlive their parent.
package process

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// Child is a running process in a process group of its own, so that Ctrl-C reaches only its parent.
type Child struct {
	cmd  *exec.Cmd
	done chan struct{}
	err  error
}

// Start runs cmd. The kernel kills the child if this process dies.
func Start(cmd *exec.Cmd) (*Child, error) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = !cmd.SysProcAttr.Setsid // A new session is also a new process group.
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	child := &Child{cmd: cmd, done: make(chan struct{})}
	result := make(chan error)
	go func() {
		// The kernel sends Pdeathsig when the thread that forked exits, so that thread must outlive the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := child.start()
		result <- err
		if err == nil {
			child.collect()
		}
	}()
	return child, <-result
}

func (c *Child) start() error {
	started.Lock()
	defer started.Unlock()
	err := c.cmd.Start()
	if err == nil {
		started.pids[c.PID()] = true
	}
	return err
}

func (c *Child) collect() {
	c.err = c.cmd.Wait()
	started.Lock()
	defer started.Unlock()
	delete(started.pids, c.PID())
	close(c.done)
}

// PID is the child's process id.
func (c *Child) PID() int { return c.cmd.Process.Pid }

// Done is closed once the child has exited.
func (c *Child) Done() <-chan struct{} { return c.done }

// Wait returns how the child exited.
func (c *Child) Wait() error {
	<-c.done
	return c.err
}

// Stop sends SIGTERM, and SIGKILL once grace has passed. It returns how the child exited.
func (c *Child) Stop(grace time.Duration) error {
	_ = c.cmd.Process.Signal(syscall.SIGTERM) // This fails only if the child has exited.
	select {
	case <-c.done:
	case <-time.After(grace):
		_ = c.cmd.Process.Kill()
	}
	return c.Wait()
}

// Output runs a program to its end and returns what it printed. A failure quotes its error output.
func Output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	child, err := Start(cmd)
	if err == nil {
		err = child.Wait()
	}
	if err != nil {
		return stdout.String(), fmt.Errorf("%s: %w: %s", filepath.Base(cmd.Path), err, strings.TrimSpace(stderr.String()))
	}
	return stdout.String(), nil
}

// Run is Output for a program found by Find.
func Run(ctx context.Context, name string, args ...string) (string, error) {
	path, err := Find(name)
	if err != nil {
		return "", err
	}
	return Output(exec.CommandContext(ctx, path, args...))
}

// Find looks for a program on the PATH, then in the sbin directories that ordinary users' PATH lacks.
func Find(name string) (string, error) {
	if path, err := exec.LookPath(name); err == nil {
		return path, nil
	}
	for _, dir := range []string{"/usr/sbin", "/sbin"} {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not installed", name)
}
