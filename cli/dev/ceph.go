package dev

import (
	"context"
	"fmt"
	"os"
	"os/exec"

	"github.com/ferry/ferry/cli/dev/ceph"
	"github.com/ferry/ferry/internal/config"
)

// useCeph gives every host the settings for the cloud's own pool.
func (c *cloud) useCeph(cfg *config.Config) error {
	cfg.Ceph, cfg.Sim.CephPath = ceph.Settings(c.path("ceph")), c.path("ceph")
	if err := cfg.Validate(); err != nil {
		return fmt.Errorf("--ceph needs another --dir: %w", err)
	}
	return nil
}

// startCeph comes before the hosts, so that it stops after their guests. Simulated hosts need only a directory.
func (c *cloud) startCeph(ctx context.Context) error {
	// A cluster that was made whole has the first of these, and a simulated pool with images has the second.
	_, realErr := os.Stat(c.path("ceph", ceph.MadeFile))
	_, simErr := os.Stat(c.path("ceph", ceph.Settings("").Pool))
	if !c.ceph && (realErr == nil || simErr == nil) {
		return fmt.Errorf("%s holds a cloud with Ceph: give --ceph, or another --dir", c.dir)
	}
	if !c.ceph || c.cfg.Compute.Driver == config.DriverSim {
		return nil
	}
	c.log.Info("starting Ceph", "dir", c.path("ceph"))
	return ceph.Start(ctx, c.path("ceph"), func(daemon string, command func() *exec.Cmd) {
		name := "ceph-" + daemon
		u := c.startUnit(name, func(ctx context.Context) { c.supervise(ctx, name, command, func(error) {}) })
		c.onStop(func() error { u.down(); return nil })
	})
}
