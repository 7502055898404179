package guest

import (
	"context"
	"errors"
	"time"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
)

const (
	// An export ends when the guest's overwritten blocks leave less than scratchMargin free, so that the guest is
	// never paused for it.
	scratchMargin = 512 << 20
	scratchPoll   = 250 * time.Millisecond
)

// ExportOptions name the checkpoint to make, and the earlier one to compare with.
type ExportOptions = virt.Tracking

// Export is a copy's disks at one instant.
type Export struct {
	Copy journal.Copy
	At   time.Time
	// Frozen means that the guest agent had frozen the filesystems.
	Frozen bool
	// Disks has a reader for each disk's name.
	Disks map[string]virt.DiskReader
}

// ExportDisks calls read with all of a copy's disks as they were at one instant. It leaves the guest in the state
// that it is in, and changes no layer's data.
func (g *Guest) ExportDisks(
	ctx context.Context, copyID string, options ExportOptions, read func(context.Context, Export) error,
) error {
	return g.restrain(ctx, copyID, func() error {
		c, running, err := g.Load(ctx, copyID)
		if err != nil {
			return err
		} else if len(c.LostTops) > 0 {
			return errLostTops
		}
		ctx, end := context.WithCancelCause(ctx)
		export := Export{Copy: c, At: time.Now(), Disks: map[string]virt.DiskReader{}}
		defer func() {
			end(nil)
			for _, disk := range export.Disks {
				_ = disk.Close() // Nothing was written.
			}
		}()
		if running {
			go g.watchScratch(ctx, c, end)
			err = g.exportRunning(ctx, &export, options)
		} else {
			err = g.exportStopped(ctx, &export, options)
		}
		if err == nil {
			err = read(ctx, export)
		}
		if cause := context.Cause(ctx); err != nil && fault.Is(cause, fault.Refused) {
			return cause
		}
		return err
	})
}

func (g *Guest) exportStopped(ctx context.Context, export *Export, options ExportOptions) error {
	if err := g.Files.Link(ctx, export.Copy); err != nil {
		return err
	}
	dir := g.Files.Dir(export.Copy)
	for disk, top := range export.Copy.Tops {
		if options != (ExportOptions{}) {
			if err := dir.Tool.Track(ctx, dir.Layer(top), options); err != nil {
				return err
			}
		}
		reader, err := dir.Tool.OpenDisk(ctx, dir.Layer(top), options.Since)
		if err != nil {
			return err
		}
		export.Disks[disk] = reader
	}
	return nil
}

func (g *Guest) exportRunning(ctx context.Context, export *Export, options ExportOptions) error {
	c := export.Copy
	if err := g.removeScratch(c); err != nil {
		return err
	}
	dir, scratch := g.Files.Dir(c), map[string]string{}
	for disk, top := range c.Tops {
		scratch[dir.Join(top)] = dir.Join(layers.ScratchName(disk, c.ID))
		// libvirt could make the file, but would do that while the guest is frozen.
		size, err := dir.Size(top)
		if err == nil {
			err = dir.Tool.CreateLayer(ctx, scratch[dir.Join(top)], virt.File{}, size)
		}
		if err != nil {
			return errors.Join(err, g.removeScratch(c))
		}
	}
	begin := func() error {
		export.At = time.Now()
		readers, err := g.hypervisor.BeginExport(ctx, g.ID, scratch, options)
		if err != nil {
			return err
		}
		for disk, top := range c.Tops {
			export.Disks[disk] = readers[dir.Join(top)]
		}
		return nil
	}
	var err error
	if options.ForStandby() { // A freeze every few seconds would make the guest wait.
		if err = g.setRestraint(c.ID, func(r *journal.Restraints) { r.Exported = true }); err == nil {
			err = begin()
		}
	} else {
		var whyNot string
		whyNot, err = g.whileFrozen(ctx, c.ID, true, begin)
		export.Frozen = whyNot == ""
	}
	if now, _ := g.Journal.FindCopy(c.ID); !now.Restraints.Exported { // Nothing else will delete the files.
		err = errors.Join(err, g.removeScratch(c))
	}
	return err
}

func (g *Guest) watchScratch(ctx context.Context, c journal.Copy, end context.CancelCauseFunc) {
	for backoff.Sleep(ctx, scratchPoll) == nil {
		if err := g.host.Store.CheckSpace(ctx, g.Files.Dir(c).Path, scratchMargin); fault.Is(err, fault.Refused) {
			end(err)
		}
	}
}

func (g *Guest) removeScratch(c journal.Copy) (err error) {
	for disk := range c.Tops {
		err = errors.Join(err, durable.Remove(g.Files.Dir(c).Join(layers.ScratchName(disk, c.ID))))
	}
	return err
}
