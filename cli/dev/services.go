package dev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/google/uuid"

	"github.com/ferry/ferry/cli/serve"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cable"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

const (
	restartDelay  = 200 * time.Millisecond
	stopTimeout   = 10 * time.Second
	probeInterval = 50 * time.Millisecond
)

// service is one role with its settings.
type service struct {
	name string
	role serve.Role
	cfg  config.Config
	// machine is nil for a controller.
	machine *machine
}

// run starts the services. A process that exits before ready is called fails the whole cloud. One that exits
// later is restarted.
func (c *cloud) run(services []service) (ready func()) {
	var isReady atomic.Bool
	for _, s := range services {
		u := c.startUnit(s.name, func(ctx context.Context) {
			if c.split {
				c.runAsChild(ctx, s, &isReady)
			} else {
				c.runInProcess(ctx, s)
			}
		})
		switch s.role {
		case serve.Compute:
			s.machine.agent = u
		case serve.Minion:
			s.machine.minion = u
		}
	}
	c.onStop(func() error {
		var all sync.WaitGroup
		for _, s := range services {
			all.Go(c.units[s.name].down)
		}
		all.Wait()
		return nil
	})
	return func() { isReady.Store(true) }
}

// errKilled is the cause of a unit's cancellation if it gets no time to shut down.
var errKilled = errors.New("the host has lost its power")

// unit is a role or a hypervisor, which can be stopped and started again.
type unit struct {
	run    func(context.Context)
	cancel context.CancelCauseFunc
	ended  sync.WaitGroup
	// killed is set from kill until up.
	killed bool
}

func (c *cloud) startUnit(name string, run func(context.Context)) *unit {
	u := &unit{run: run}
	c.units[name] = u
	u.up()
	return u
}

func (u *unit) up() {
	ctx, cancel := context.WithCancelCause(context.Background())
	u.cancel, u.killed = cancel, false
	u.ended.Go(func() { u.run(ctx) })
}

// kill does not wait for the unit to end, as down does.
func (u *unit) kill() {
	u.killed = true
	u.cancel(errKilled)
}

func (u *unit) down() {
	u.cancel(nil)
	u.ended.Wait()
}

// background runs fn until stop is called, which waits for it.
func background(fn func(context.Context)) (stop func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		fn(ctx)
	}()
	return func() error {
		cancel()
		<-ended
		return nil
	}
}

func (c *cloud) runInProcess(ctx context.Context, s service) {
	backends := c.backends
	if s.machine != nil {
		ctx, backends.DB = cable.With(ctx, s.machine.cable), nil
	}
	if err := s.role.Run(ctx, s.cfg, backends, c.log.With("role", s.name)); err != nil {
		c.fail(fmt.Errorf("%s: %w", s.name, err))
	}
}

func (c *cloud) runAsChild(ctx context.Context, s service, ready *atomic.Bool) {
	path := c.path("run", s.name+".toml")
	program, programErr := os.Executable()
	settings, err := s.cfg.TOML()
	if err := cmp.Or(programErr, err, durable.WriteFile(path, settings, 0o600)); err != nil {
		c.fail(err)
		return
	}
	args := []string{"serve", string(s.role), "--config", path}
	if s.machine != nil {
		args = append(args, "--cable", s.machine.cableFile)
	}
	c.supervise(ctx, s.name, func() *exec.Cmd {
		cmd := exec.Command(program, args...)
		cmd.Stdout, cmd.Stderr = c.logs, c.logs
		cmd.WaitDelay = time.Second // A killed process may leave a child that holds its output open.
		return cmd
	}, func(err error) {
		if !ready.Load() {
			c.fail(fmt.Errorf("%s did not start: %w", s.name, err))
		}
	})
}

// supervise restarts a process whenever it exits, until ctx ends, and keeps its pid in run/NAME.pid.
func (c *cloud) supervise(ctx context.Context, name string, command func() *exec.Cmd, exited func(error)) {
	pidFile := c.path("run", name+".pid")
	defer func() { _ = durable.Remove(pidFile) }()
	for pause := time.Duration(0); backoff.Sleep(ctx, pause) == nil; pause = restartDelay {
		child, err := process.Start(command())
		if err == nil {
			if err := durable.WriteFile(pidFile, fmt.Appendln(nil, child.PID()), 0o600); err != nil {
				c.log.Warn("cannot write a pid file", "error", err)
			}
			select {
			case <-child.Done():
				err = cmp.Or(child.Wait(), errors.New("it exited"))
			case <-ctx.Done():
				if errors.Is(context.Cause(ctx), errKilled) {
					_ = syscall.Kill(-child.PID(), syscall.SIGKILL)
				}
				_ = child.Stop(stopTimeout)
				return
			}
		}
		c.log.Warn("restarting a process", "name", name, "reason", err)
		exited(err)
	}
}

func probeAgent(ctx context.Context, node *rpc.Node, host string) error {
	_, err := rpc.Call(ctx, node, wire.AgentQueue(host), wire.InspectGuest, wire.GuestQuery{ServerID: uuid.Nil.String()})
	return err
}

// awaitRoles sends each role a harmless request until it answers. An agent listens only once a conductor has
// registered it, so its answer shows that the conductor is up too.
func (c *cloud) awaitRoles(ctx context.Context, minionsConnected func() error) error {
	node, err := rpc.NewNode(ctx, c.backends.Transport, time.Second, c.log)
	if err != nil {
		return err
	}
	defer node.Close()
	probes := []func() error{
		minionsConnected,
		func() error {
			_, err := rpc.Call(ctx, node, wire.SchedulerQueue, wire.SelectHosts, wire.Placement{})
			if fault.Is(err, fault.NoHost) {
				return nil
			}
			return err
		},
		func() error {
			response, err := (&http.Client{Timeout: time.Second}).Get(c.url + "/compute")
			if err != nil {
				return err
			}
			return response.Body.Close()
		},
	}
	for i := range c.hosts {
		probes = append(probes, func() error { return probeAgent(ctx, node, hostName(i)) })
	}
	for _, probe := range probes {
		for probe() != nil {
			select {
			case err := <-c.failed:
				return err
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(probeInterval):
			}
		}
	}
	return nil
}
