package compute

import (
	"cmp"
	"context"
	"strings"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
)

func (s *server) definitionOf(c diskCopy) virt.Definition {
	dir := s.dir(c)
	definition := virt.Definition{
		ID: s.id, Copy: c.ID, Machine: c.Machine, Console: dir.Join(layers.ConsoleName), AuxFiles: map[string]string{},
		Withdrawn: s.processor.withdrawnFrom(c.Machine.Hardware),
	}
	for n := range len(c.Tops) {
		disk := vm.DataDisk(n)
		definition.Disks = append(definition.Disks, virt.Disk{Role: disk, File: dir.Layer(c.Tops[disk])})
	}
	for _, role := range c.sideRoles() {
		if path := s.side(c, role); role == layers.Swap {
			definition.Disks = append(definition.Disks, virt.Disk{Role: role, File: virt.File{Path: path, Format: cmp.Or(c.Adopted.SwapFormat, cloud.Raw)}})
		} else {
			definition.AuxFiles[role] = path
		}
	}
	return definition
}

// define points a stopped guest at other layers of its copy, unless that would write over somebody else's changes.
func (s *server) define(ctx context.Context, c diskCopy) error {
	before, _ := s.findCopy(c.ID)
	if err := s.requireUnchanged(ctx, before); err != nil {
		return err
	}
	return s.defineAnew(ctx, c)
}

// defineAnew also pins the copy's hardware, so that it is the same machine when it is next defined.
func (s *server) defineAnew(ctx context.Context, c diskCopy) error {
	pinned, err := s.Hypervisor.Define(ctx, s.definitionOf(c))
	if err != nil {
		return err
	}
	return s.keepPin(ctx, c, pinned)
}

// refit readies a stopped guest to start on a host that may have been updated since it was defined.
func (s *server) refit(ctx context.Context, c diskCopy) error {
	if _, err := s.describeHypervisor(ctx, virt.Fresh); err != nil {
		return err
	}
	pinned, err := s.Hypervisor.AdaptToHost(ctx, s.definitionOf(c))
	if err != nil {
		return err
	}
	return s.keepPin(ctx, c, pinned)
}

func (s *server) keepPin(ctx context.Context, c diskCopy, pinned vm.Hardware) error {
	if c.Machine.Hardware.SamePin(pinned) {
		return nil
	}
	if lost := c.Machine.Hardware.CPUFeaturesLostIn(pinned); len(lost) > 0 {
		s.log.WarnContext(ctx, "the guest loses CPU features that this host no longer has", "server", s.id, "features", strings.Join(lost, ","))
	}
	return s.updateCopy(&c, func(c *diskCopy) { c.Machine.Hardware = pinned })
}

// validate asks the hypervisor about a copy that has no files yet.
func (s *server) validate(ctx context.Context, c diskCopy) error {
	c.Tops = map[string]string{}
	for disk := range c.Machine.Sizes() {
		c.Tops[disk] = layers.Name(disk, 0)
	}
	return s.Hypervisor.Validate(ctx, s.definitionOf(c))
}

// requireUnchanged refuses a guest that is not as it was defined, since the next definition is made from the pin.
func (s *server) requireUnchanged(ctx context.Context, c diskCopy) error {
	changes, err := s.Hypervisor.Changes(ctx, s.definitionOf(c))
	if err != nil || len(changes) == 0 {
		return err
	}
	return fault.New(fault.Conflict, "the server's hardware was changed outside Ferry; an administrator has to undo that").WithDetail(
		"the domain was changed outside Ferry, which would not keep that: %s. Undo it with virsh, then try again", strings.Join(changes, "; "))
}

// requireMovable refuses a copy that a move to these sizes could not carry whole.
func (s *server) requireMovable(ctx context.Context, copyID string, sizes map[string]int64) error {
	c, err := s.requireCopy(copyID)
	if err != nil {
		return err
	}
	if err := cmp.Or(s.requireUnchanged(ctx, c), s.saveTPM(ctx, c)); err != nil {
		return err
	}
	chains, err := s.chains(c)
	for disk, chain := range chains {
		if err := layers.CheckGrowth(chain.Files, sizes[disk]); err != nil {
			return fault.Hide(fault.Conflict, "the server's "+disk+" disk cannot grow as it is", err)
		}
	}
	return err
}
