package guest

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strings"

	"github.com/ferry/ferry/compute/disks"
	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
)

func (g *Guest) definitionOf(c journal.Copy) virt.Definition {
	dir, room := g.Files.Dir(c), g.host.LiveResize
	definition := virt.Definition{
		ID: g.ID, Copy: c.ID, Machine: c.Machine, Console: dir.Join(layers.ConsoleName), AuxFiles: map[string]string{},
		DisabledCPUFeatures: g.host.cpu.withdrawnFrom(c.Machine.Hardware),
		Limit: c.Machine.Limit(room.HeadroomFactor,
			vm.Compute{VCPUs: room.MaxVCPUs, RAMMiB: room.MaxMemoryMB}),
	}
	for _, role := range disks.AuxRoles(c) {
		if role != layers.Swap {
			definition.AuxFiles[role] = g.Files.AuxFile(c, role)
		}
	}
	if c.Rescued {
		definition.Machine.Rescue = c.Rescue
		maps.Copy(definition.AuxFiles, g.Files.RescueFiles(c))
	}
	for _, disk := range c.Machine.Disks() {
		if top := c.Tops[disk.Name]; top != "" {
			definition.Disks = append(definition.Disks, virt.Disk{Role: disk.Name, File: dir.Layer(top)})
		} else if disk.Name == vm.SwapDisk {
			swap := virt.File{Path: g.Files.AuxFile(c, layers.Swap), Format: cmp.Or(c.Adopted.SwapFormat, cloud.Raw)}
			definition.Disks = append(definition.Disks, virt.Disk{Role: disk.Name, File: swap})
		}
	}
	return definition
}

// define defines the domain from a copy, and pins its hardware so that it is the same machine the next time.
func (g *Guest) define(ctx context.Context, c journal.Copy) error {
	pinned, err := g.hypervisor.Define(ctx, g.definitionOf(c))
	if err != nil {
		return err
	}
	return g.savePin(ctx, c, pinned)
}

// redefine points a stopped guest at other layers of its copy, unless that would overwrite somebody else's
// changes.
func (g *Guest) redefine(ctx context.Context, c journal.Copy) error {
	if c.Role == journal.Standby { // It has no domain.
		return g.recordTops(&c)
	}
	before, _ := g.Journal.FindCopy(c.ID)
	if err := g.RequireUnchanged(ctx, before); err != nil && !c.Rescued {
		return err
	}
	return g.define(ctx, c)
}

// adaptToHost prepares a stopped guest to start on a host that may have been updated since it was defined.
func (g *Guest) adaptToHost(ctx context.Context, c journal.Copy) error {
	if _, err := g.host.Describe(ctx, virt.Fresh); err != nil {
		return err
	}
	pinned, err := g.hypervisor.AdaptToHost(ctx, g.definitionOf(c))
	if err != nil {
		return err
	}
	return g.savePin(ctx, c, pinned)
}

func (g *Guest) savePin(ctx context.Context, c journal.Copy, pinned vm.Hardware) error {
	// The disks' sizes follow from the machine, so a new size alone does not count as a new pin. That saves a
	// journal write while the guest is off.
	c.Machine.Hardware.Disks = c.Machine.Disks()
	// A rescue's devices and boot order must not outlast it.
	if c.Rescued || c.Machine.Hardware.SamePin(pinned) {
		return nil
	}
	if lost := c.Machine.Hardware.CPUFeaturesLostIn(pinned); len(lost) > 0 {
		g.log.WarnContext(ctx, "the guest loses CPU features that this host no longer has",
			"server", g.ID, "features", strings.Join(lost, ","))
	}
	return g.Journal.UpdateCopy(&c, func(c *journal.Copy) { c.Machine.Hardware = pinned })
}

// Validate asks the hypervisor whether it could run a copy that has no files yet.
func (g *Guest) Validate(ctx context.Context, c journal.Copy) error {
	c.Dir, c.Tops = g.ID+"."+c.ID, map[string]string{}
	for disk := range c.Machine.Sizes() {
		c.Tops[disk] = layers.Name(disk, 0)
	}
	return g.hypervisor.Validate(ctx, g.definitionOf(c))
}

// RequireUnchanged refuses a domain that somebody has edited. The next definition is made from the pin, so
// the edit would be lost.
func (g *Guest) RequireUnchanged(ctx context.Context, c journal.Copy) error {
	if c.Rescued {
		return fault.New(fault.Conflict,
			"the guest boots from a rescue disk; run `ferry doctor --repair`, then unrescue it")
	}
	return g.requireAsDefined(ctx, g.definitionOf(c))
}

func (g *Guest) requireAsDefined(ctx context.Context, definition virt.Definition) error {
	if c, _ := g.Journal.FindCopy(definition.Copy); len(c.LostTops) > 0 {
		return errLostTops
	}
	changes, err := g.hypervisor.Changes(ctx, definition)
	if err != nil || len(changes) == 0 {
		return err
	}
	return fault.New(fault.Conflict,
		"the server's hardware was changed outside Ferry; an administrator has to undo that").WithDetail(
		"the domain was changed outside Ferry, which would not keep that: %s. Undo it with virsh, then try again",
		strings.Join(changes, "; "))
}

// Undefine removes the domain if it is defined on c.
func (g *Guest) Undefine(ctx context.Context, c journal.Copy) error {
	// Such a copy has never had a domain, so it can be removed even while the hypervisor is down.
	if !c.Complete() && !c.Live {
		return nil
	}
	domain, err := g.Inspect(ctx)
	switch {
	case err != nil || domain.Copy != c.ID:
		return err
	case c.Live && c.Role != journal.Active:
		if err := g.stop(ctx, c); err != nil {
			return err
		}
	case domain.Running:
		return fmt.Errorf("copy %s was started behind Ferry's back; shut the domain down", c.ID)
	}
	return g.hypervisor.Undefine(ctx, g.ID)
}
