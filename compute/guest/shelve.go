package guest

import (
	"cmp"
	"context"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/wire"
)

// shelve stops the guest, and returns the files that it has besides its disks.
func (g *Guest) shelve(ctx context.Context, args wire.PowerOffArgs) (wire.FirmwareFiles, error) {
	c, _, err := g.Load(ctx, args.Copy)
	if err == nil && c.Role.MayStart() {
		// The next definition is made from the pin, so an edit of the domain would be lost.
		err = g.RequireUnchanged(ctx, c)
		if err == nil {
			err = g.wake(ctx, c.ID)
		}
	}
	if err == nil {
		err = g.setAside(ctx, wire.SetAsideArgs{PowerOffArgs: args})
	}
	if err != nil {
		return nil, err
	}
	return g.Files.ReadFirmwareFiles(c)
}

func (g *Guest) prepUnshelve(ctx context.Context, args wire.PrepUnshelveArgs) error {
	c := journal.Copy{ID: args.Copy, Machine: args.Machine}
	if err := cmp.Or(g.CheckFit(ctx, c.Machine), g.Validate(ctx, c)); err != nil {
		return err
	}
	c, err := g.Journal.AddCopy(c)
	if err != nil || c.Tops != nil {
		return err
	}
	return g.Files.Unshelve(ctx, c, args, g.Progress)
}
