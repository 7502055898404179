package dev

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"

	"github.com/ferry/ferry/cli/dev/libvirtd"
	"github.com/ferry/ferry/cli/dev/ovn"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/durable"
)

func (c *cloud) needsOVN() bool {
	return c.network == networkOVN && c.cfg.Compute.Driver == config.DriverLibvirt
}

// checkOVN refuses a private OVN that could not work, before anything is written.
func (c *cloud) checkOVN(context.Context) (err error) {
	switch {
	case !c.needsOVN():
		return nil
	case c.ceph:
		err = errors.New("its guests could not reach the private Ceph; leave out --ceph")
	case len(c.cfg.Network.Flat) > 0:
		err = errors.New("its guests could not reach this machine's bridges; leave out network.flat")
	case c.cfg.Network.NorthboundConnection != config.SimulatedOVN:
		err = errors.New("it runs an OVN of its own; leave out network.ovn_nb_connection")
	case os.Geteuid() != 0:
		err = errors.New("it needs root, for its network namespaces")
	case !libvirtd.CanUseSystemMode(c.dir):
		err = errors.New("its libvirtd could not see that --dir; choose one outside /run and /var")
	default:
		err = ovn.Check()
	}
	if err != nil {
		return fmt.Errorf("--network ovn: %w, or use --driver sim", err)
	}
	return nil
}

// runDaemons returns a function that runs daemons until the cloud stops, and adds their units to a list.
func (c *cloud) runDaemons(prefix, suffix string, units *[]*unit) ovn.Run {
	return func(daemon string, command func() *exec.Cmd) {
		name := prefix + daemon + suffix
		exited := func(err error) {
			if !c.started.Load() {
				c.abort(fmt.Errorf("%s has ended: %w", name, err))
			}
		}
		u := c.startUnit(name, func(ctx context.Context) { c.supervise(ctx, name, command, exited) })
		c.onStop(func() error { u.down(); return nil })
		*units = append(*units, u)
	}
}

// startOVN comes before the hosts, so that it stops after their guests.
func (c *cloud) startOVN(ctx context.Context) (err error) {
	if !c.needsOVN() {
		return nil
	}
	c.log.Info("starting OVN", "dir", c.path("ovn"))
	c.onStop(func() error { return c.ovn.Close() })
	c.ovn, err = ovn.Start(ctx, c.path("ovn"), c.cfg.Network.PhysicalMTU, c.runDaemons("ovn-", "", new([]*unit)))
	if err != nil {
		return err
	}
	c.cfg.Network.NorthboundConnection = c.ovn.Northbound()
	return c.linkInRun("outside.netns", c.ovn.Outside())
}

// connectChassis gives a host its chassis, and puts its libvirtd in the chassis's namespace.
func (c *cloud) connectChassis(ctx context.Context, m *machine, host *config.Config) error {
	name := host.Compute.Host
	survivor, err := m.daemon.AnyGuestPID()
	if err != nil {
		return err
	}
	m.chassis, err = c.ovn.Connect(ctx,
		ovn.Host{Name: name, Dir: c.path("hosts", name, "ovs"), RunDir: m.daemon.RunDir(), GuestPID: survivor},
		c.runDaemons("", "-"+name, &m.switching))
	if err != nil {
		return err
	}
	host.Libvirt.OVSRunDir = m.chassis.SwitchDir()
	return errors.Join(m.daemon.JoinChassis(m.chassis.Namespace()),
		c.linkInRun(name+".netns", m.chassis.Namespace()), c.linkInRun(name+".ovs", m.chassis.SwitchDir()))
}

// linkInRun gives users a fixed name for a path that changes at each start.
func (c *cloud) linkInRun(name, target string) error {
	path := c.path("run", name)
	c.onStop(func() error { return durable.Remove(path) })
	return errors.Join(durable.Remove(path), os.Symlink(target, path))
}

// awaitChassis returns at once for a host that has none.
func (m *machine) awaitChassis(ctx context.Context) error {
	if m.chassis == nil {
		return nil
	}
	return m.chassis.Await(ctx)
}

func (m *machine) stopChassis() {
	for _, u := range slices.Backward(m.switching) {
		u.down()
	}
}

// describeOutside tells a user how to reach floating addresses.
func (c *cloud) describeOutside() string {
	if c.ovn == nil {
		return ""
	}
	return fmt.Sprintf("Floating addresses can be reached only from the namespace \"outside\":\n\n"+
		"  nsenter --net=%s ping ADDRESS\n\n", shellQuote(c.path("run", "outside.netns")))
}
