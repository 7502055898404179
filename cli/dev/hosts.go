package dev

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ferry/ferry/cli/dev/libvirtd"
	"github.com/ferry/ferry/cli/serve"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/virt"
)

// guestShutdownTimeout is how long guests get to shut down when the cloud stops.
const guestShutdownTimeout = 10 * time.Second

func hostName(i int) string { return fmt.Sprint("host", i+1) }

func (c *cloud) describeHosts() string {
	kind, noun := "libvirt", "hosts"
	if c.cfg.Compute.Driver == config.DriverSim {
		kind = "simulated"
	}
	if c.hosts == 1 {
		noun = "host"
	}
	return fmt.Sprint(c.hosts, " ", kind, " ", noun)
}

// prepareHosts starts each host's hypervisor, and returns the settings of each host's agent.
func (c *cloud) prepareHosts(ctx context.Context) ([]config.Config, error) {
	c.onStop(background(process.ReapOrphans))
	hosts := make([]config.Config, c.hosts)
	for i := range hosts {
		hosts[i] = c.cfg
		host := &hosts[i]
		host.Database = config.Database{}
		host.Compute.Host, host.Compute.StatePath = hostName(i), c.path("hosts", hostName(i), "state")
		host.Compute.BootIDFile = c.path("run", hostName(i)+".boot_id")
		err := cmp.Or(host.Override(c.overridesFor(hostName(i))...), writeNewBootID(*host))
		if err != nil {
			return nil, err
		}
		m := &machine{}
		if c.split {
			m.cableFile = c.path("run", hostName(i)+".cable")
		}
		if err = m.setCable(0); err == nil && host.Compute.Driver == config.DriverLibvirt {
			err = c.startLibvirtd(ctx, m, host)
		}
		if err != nil {
			return nil, err
		}
		m.cfg, c.machines[hostName(i)] = *host, m
	}
	c.onStop(func() error {
		var all errgroup.Group
		for _, m := range c.machines {
			if !m.off {
				all.Go(func() error { return stopGuests(m.cfg) })
			}
		}
		return all.Wait()
	})
	for _, m := range c.machines {
		if err := m.awaitChassis(ctx); err != nil {
			return nil, err
		}
	}
	return hosts, nil
}

// writeNewBootID makes the agent believe, at its next start, that its host has rebooted. It then starts the
// guests that were shut down.
func writeNewBootID(host config.Config) error {
	return durable.WriteFile(host.Compute.BootIDFile, []byte(rand.Text()), 0o600)
}

func (c *cloud) startLibvirtd(ctx context.Context, m *machine, host *config.Config) error {
	name := host.Compute.Host
	daemon, err := libvirtd.Prepare(c.path("hosts", name, "libvirt"), c.cfg.Libvirt.Networking == "bridge")
	if err != nil {
		return err
	}
	c.onStop(daemon.Unlink)
	m.daemon = daemon
	if c.ovn != nil {
		if err := c.connectChassis(ctx, m, host); err != nil {
			return err
		}
	}
	logPath := c.path("hosts", name, "libvirtd.log")
	log, err := os.OpenFile(logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	c.onStop(log.Close)
	const maxQuickExits = 5
	exits, last := 0, time.Now()
	command := func() *exec.Cmd {
		cmd := daemon.Command()
		cmd.Stdout, cmd.Stderr = log, log
		return cmd
	}
	exited := func(err error) {
		if time.Since(last) > time.Second {
			exits = 0
		}
		exits, last = exits+1, time.Now()
		if exits == maxQuickExits {
			c.fail(fmt.Errorf("libvirtd of %s keeps failing (as root it needs user namespaces): %w; see %s",
				name, err, logPath))
		}
	}
	m.libvirtd = c.startUnit("libvirtd-"+name, func(ctx context.Context) {
		c.supervise(ctx, "libvirtd-"+name, command, exited)
	})
	c.onStop(func() error { m.libvirtd.down(); return nil })
	host.Libvirt.ConnectionURI, host.Libvirt.SwtpmPath = daemon.URI(), daemon.SwtpmPath()
	return durable.WriteFile(c.path("run", name+".uri"), []byte(daemon.URI()+"\n"), 0o600)
}

// stopGuests shuts down a host's guests, and kills those that do not stop in time. The hypervisor belongs to
// this cloud and stops with it, so no QEMU may be left running.
func stopGuests(host config.Config) error {
	driver, err := serve.OpenDriver(host)
	if err != nil {
		return err
	}
	ctx, h := context.Background(), driver.Hypervisor
	guests, err := h.List(ctx)
	if fault.Is(err, fault.Unavailable) {
		return fmt.Errorf("any guests of %s are still running: %w", host.Compute.Host, err)
	}
	var all errgroup.Group
	for _, guest := range guests {
		if guest.Running {
			all.Go(func() error {
				stopped, _ := virt.ShutDown(ctx, h, guest.ID, time.Now().Add(guestShutdownTimeout))
				if !stopped.IsZero() {
					return nil
				}
				return h.Kill(ctx, guest.ID)
			})
		}
	}
	return errors.Join(err, all.Wait(), h.Close())
}
