package migrate

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/ferry/ferry/compute/disks"
	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
)

// A move to the standby's host builds its copy on the standby, in layers of its own, and sends what the standby's
// checkpoint marks in place of the overlay. The rest is as in any move.

// catchUp fails only if the task is interrupted, since the move can do without the standby.
func (m *move) catchUp(ctx context.Context, c journal.Copy, report *wire.CopyReport) error {
	checkpoint, sent, err := m.service.Standbys.CatchUp(ctx, m.guest, c.ID)
	report.Sent = sent
	if err != nil {
		report.WhyWhole = "the standby could not be brought up to date: " + fault.From(err).For(false)
		m.service.Log.WarnContext(ctx, "a move cannot use the standby", "server", m.guest.ID, "error", err)
	} else {
		report.Checkpoint = checkpoint
	}
	return ctx.Err()
}

// usableStandby returns the standby on this host, and whether it is just as the source has left it.
func (m *move) usableStandby(args wire.PrepResizeArgs) (_ journal.Copy, usable bool) {
	c, _ := m.journal.FindCopy(args.Standby)
	same := args.Source.Checkpoint != "" && c.Point.Checkpoint == args.Source.Checkpoint
	same = same && maps.EqualFunc(c.Tops, args.Source.Sizes, func(string, int64) bool { return true })
	return c, c.Role == journal.Standby && same && len(m.journal.OthersInDir(c)) == 0
}

// createOverStandby first drops the checkpoints that an interrupted merge has left broken. libvirt could merge none
// of the guest's into a layer that has one.
func (m *move) createOverStandby(ctx context.Context, c, standby journal.Copy) error {
	chains, err := m.files.Mergeable(standby)
	for _, chain := range chains {
		err = cmp.Or(err, m.service.Store.Tool.DropBrokenCheckpoints(ctx, chain.Files[0]))
	}
	return cmp.Or(err, m.files.CreateOver(ctx, c, standby.Tops))
}

// segmentsFor lists the segments that a peer lacks. One that has older disks has the snapshots too. A standby also
// has all that lies below the first layer with its checkpoint.
func segmentsFor(files disks.Files, c journal.Copy, peer wire.Peer) ([]segment, error) {
	segments, _, err := segmentsOf(files, c)
	if peer.Compare == "" {
		return segments, err
	}
	segments = slices.DeleteFunc(segments, func(s segment) bool { return s.disk == "" })
	for i := range segments {
		for s := &segments[i]; peer.Since != "" && len(s.files) > 1; s.files = s.files[1:] {
			if whole, _ := files.Dir(c).Tool.Checkpoints(s.files[0]); slices.Contains(whole, peer.Since) {
				break
			}
		}
	}
	return segments, err
}

// extractMarked is findChanges for a standby.
func (u *upload) extractMarked(
	ctx context.Context, c journal.Copy, due map[string]virt.File,
) (map[string]string, error) {
	paths, dir := map[string]string{}, u.files.Dir(c)
	for disk, layer := range due {
		paths[disk] = dir.Join(layers.ChangesName(disk, u.peer.Compare))
		if disks.Exists(paths[disk]) {
			continue
		}
		changed, err := markedIn(ctx, dir, layer, u.peer.Since)
		if err == nil {
			err = u.extract(ctx, dir, layer, changed, paths[disk])
		}
		if err != nil {
			return nil, err
		}
	}
	return paths, nil
}

func markedIn(ctx context.Context, dir layers.Dir, layer virt.File, checkpoint string) (parts []virt.Extent, _ error) {
	disk, err := dir.Tool.OpenDisk(ctx, layer, checkpoint)
	if err != nil {
		return nil, err
	}
	defer func() { _ = disk.Close() }()
	marked := disk.Changed(ctx)
	if marked == nil {
		return nil, fault.New(fault.Conflict,
			"the guest has crashed, and lost the record of what its standby lacks; try again")
	}
	for part, err := range marked {
		if err != nil {
			return nil, err
		}
		parts = append(parts, part)
	}
	return parts, nil
}
