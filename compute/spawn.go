package compute

import (
	"context"
	"errors"
	"os"

	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
)

func (j *job) spawn(ctx context.Context, args wire.NewCopy) (vm.Hardware, error) {
	err := j.build(ctx, args)
	c, _ := j.findCopy(args.Copy)
	return c.Machine.Hardware, err
}

func (j *job) build(ctx context.Context, args wire.NewCopy) error {
	if err := j.checkFit(ctx, args.Machine); err != nil {
		return err
	}
	c, err := j.addCopy(diskCopy{ID: args.Copy, Dir: j.dirName(args.Copy), Machine: args.Machine})
	if err != nil {
		return err
	}
	if c.Tops == nil {
		if err := j.fetchBase(ctx, args); err != nil {
			return err
		}
		if err := j.createDisks(ctx, c, nil); err != nil {
			return err
		}
	}
	return j.activate(ctx, c.ID, !args.StayOff)
}

// checkFit looks again at what the scheduler judged from a heartbeat, and refuses a domain that is somebody else's.
func (j *job) checkFit(ctx context.Context, machine vm.Machine) error {
	if _, err := j.guest(ctx); err != nil {
		return err
	}
	if err := j.requireFit(ctx); err != nil {
		return err
	}
	host, err := j.describeHypervisor(ctx, virt.Fresh)
	if lacks := hosttrait.Missing(machine.Needs(), host.Facts.Offers); err == nil && len(lacks) > 0 {
		return fault.New(fault.Refused, "the host lacks hardware or a network that the server needs").WithDetail("the host %s", hosttrait.DescribeMissing(lacks))
	}
	return err
}

// createDisks makes the directory and the disks of c, but for the top layers given, which exist or will arrive.
func (s *server) createDisks(ctx context.Context, c diskCopy, given map[string]string) error {
	dir := s.dir(c)
	if err := os.MkdirAll(dir.Path, 0o711); err != nil {
		return err
	}
	tops := map[string]string{}
	for disk, size := range c.Machine.Sizes() {
		var err error
		switch tops[disk] = layers.Name(disk, 0); {
		case given[disk] != "":
			tops[disk] = given[disk]
		case disk == vm.RootDisk:
			err = s.Disks.CreateLayer(ctx, dir.Join(tops[disk]), dir.Base, size)
		default:
			err = s.Disks.CreateEphemeral(ctx, dir.Join(tops[disk]), size)
		}
		if err != nil {
			return err
		}
	}
	if err := errors.Join(s.createSides(ctx, c), s.inheritSides(ctx, c, false)); err != nil {
		return err
	}
	if c.Replaces == "" { // which spares a move the write while its guest is off
		if err := s.markGuest(c); err != nil {
			return err
		}
	}
	if err := s.recordTops(diskCopy{ID: c.ID, Dir: c.Dir, Tops: tops}, nil); err != nil {
		return err
	}
	for _, path := range []string{dir.Path, s.instances} {
		if err := durable.Sync(path); err != nil {
			return err
		}
	}
	return s.updateCopy(&c, func(c *diskCopy) { c.Tops = tops })
}
