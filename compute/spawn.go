package compute

import (
	"context"
	"os"

	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt/layers"
)

func (j *job) spawn(ctx context.Context, args wire.NewCopy) error {
	if _, err := j.guest(ctx); err != nil {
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
	return j.activate(ctx, c.ID, true)
}

// createDisks makes the directory and the disks of c, but for the top layers given, which exist or will arrive.
func (s *server) createDisks(ctx context.Context, c diskCopy, given map[string]string) error {
	dir := s.dir(c)
	if err := os.MkdirAll(dir.Path, 0o711); err != nil {
		return err
	}
	tops := map[string]string{}
	for disk, size := range c.sizes() {
		var err error
		switch tops[disk] = layers.Name(disk, 0); {
		case given[disk] != "":
			tops[disk] = given[disk]
		case disk == layers.Root:
			err = s.Disks.CreateLayer(ctx, dir.Join(tops[disk]), dir.Base, size)
		default:
			err = s.Disks.CreateEphemeral(ctx, dir.Join(tops[disk]), size)
		}
		if err != nil {
			return err
		}
	}
	if size := c.Machine.SwapBytes; size > 0 {
		if err := s.Disks.CreateSwap(ctx, dir.Join(layers.SwapName(c.ID)), size); err != nil {
			return err
		}
	}
	for _, path := range []string{dir.Path, s.instances} {
		if err := durable.Sync(path); err != nil {
			return err
		}
	}
	return s.updateCopy(&c, func(c *diskCopy) { c.Tops = tops })
}
