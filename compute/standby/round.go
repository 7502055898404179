package standby

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/ferry/ferry/compute/disks"
	"github.com/ferry/ferry/compute/guest"
	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
	"github.com/ferry/ferry/virt/transfer"
)

// round brings a standby up to date: first to each snapshot that it lacks, oldest first, and then to the guest's
// disks as they are now. Each of these is a whole point in the guest's history.
type round struct {
	*sender
	guest   *guest.Guest
	counted *tasks.Progress
	// comparison, if set, has the round verify the standby afterwards.
	comparison *wire.StandbyComparison

	source journal.Copy
	// snapshots lists the source's, oldest first.
	snapshots []string
}

func (r *round) run(ctx context.Context) error {
	c, running, err := r.guest.Load(ctx, r.Copy)
	if err != nil {
		return err
	} else if c.Role != journal.Active {
		return fault.New(fault.Conflict, "the server is being moved")
	}
	if running { // The layers that libvirt names would seem never to change.
		if err := r.guest.FindLostTops(ctx, c); err != nil {
			return err
		}
	}
	if err := r.requirePlugged(ctx, c); err != nil {
		return err
	}
	r.source, r.snapshots = c, finishedSnapshots(c)
	if err := r.open(ctx); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, r.link.close)()
	if !running {
		if err := r.guest.Files.LinkSnapshots(ctx, c); err != nil {
			return err
		}
	}
	for _, id := range r.snapshots {
		if !slices.Contains(r.link.state.Snapshots, id) {
			if err := r.sendSnapshot(ctx, id); err != nil {
				return err
			}
		}
	}
	if err := r.sendGuest(ctx, running); err != nil {
		return err
	}
	r.stopped = ""
	if !running {
		r.stopped = r.stampTops()
	}
	return r.compareSnapshots(ctx)
}

// requirePlugged holds the rounds up in the middle of a detach, which may yet end either way. The hypervisor cannot
// export that disk, and a standby must have all of its disks as of one instant.
func (r *round) requirePlugged(ctx context.Context, c journal.Copy) error {
	if len(c.Machine.LocalVolumes()) == 0 {
		return nil
	}
	domain, err := r.guest.Inspect(ctx)
	for _, name := range disks.Unplugged(c, domain) {
		if disk, _ := c.Machine.Disk(name); disk.HasLayers() {
			return fault.New(fault.Conflict, "the next round waits for volume %s, which the guest has released",
				disk.Volume.ID)
		}
	}
	return err
}

// finishedSnapshots lists the oldest first. A later snapshot has all the disks of an earlier one, since a volume
// that is detached leaves them all.
func finishedSnapshots(c journal.Copy) []string {
	disk := oldestDisk(c)
	age := func(id string) int {
		_, n, _ := layers.Parse(c.Snapshots[id][disk])
		return n
	}
	ids := slices.SortedFunc(maps.Keys(c.Snapshots), func(a, b string) int {
		return cmp.Or(cmp.Compare(len(c.Snapshots[a]), len(c.Snapshots[b])), cmp.Compare(age(a), age(b)))
	})
	return slices.DeleteFunc(ids, func(id string) bool {
		top := c.Snapshots[id][disk]
		return top != "" && top == c.Tops[disk]
	})
}

// open connects if need be, and gives the standby its base.
func (r *round) open(ctx context.Context) (err error) {
	if r.link != nil {
		return nil
	}
	dir := r.guest.Files.Dir(r.source)
	for disk, top := range r.source.Tops {
		if _, possible := dir.Tool.Checkpoints(dir.Layer(top)); !possible {
			return fault.New(fault.Invalid, "the %s disk is raw or in version 2 of qcow2, which cannot record its changes; "+
				"a snapshot of the server gives it a layer that can", disk)
		}
	}
	if r.link, err = r.connect(ctx); err != nil {
		return err
	}
	r.noteInstant(r.link.state.Point.At)
	if !r.link.state.NeedsBase {
		return nil
	}
	r.disconnect()
	r.counted.Total.Add(r.source.Machine.Base.Size)
	before := r.counted.Done.Load()
	sent, err := r.service.Sender.Send(ctx, r.Peer, baseName, dir.Base.Path, func(offset int64) {
		r.counted.Done.Store(before + offset)
	})
	r.sent.Add(sent)
	if _, refused := errors.AsType[*transfer.RefusedError](err); refused {
		return farEnd{fault.Hide(fault.Refused, "the standby did not take the base image", err)}
	} else if err != nil {
		return err
	}
	r.link, err = r.connect(ctx)
	return err
}

// course says how the standby gets from its disks to those with given top layers.
type course struct {
	// parent is the snapshot on which the wanted disks lie. branch means that the standby's lie on another.
	parent string
	branch bool
	// since is the checkpoint that marks the difference, if there may be one.
	since string
}

// begin begins a round that is to end with the disks whose top layers are tops.
func (r *round) begin(tops map[string]string) (c course, _ error) {
	held := r.link.state
	below, err := snapshotsBelow(r.guest.Files, r.source, tops)
	if err != nil {
		return c, err
	}
	c.parent = cmp.Or(below...)
	kept := slices.DeleteFunc(slices.Clone(held.Below), func(id string) bool { return !slices.Contains(r.snapshots, id) })
	c.branch = cmp.Or(kept...) != c.parent
	if !c.branch {
		c.since = held.Point.Checkpoint
	}
	_, err = r.link.call(request{Begin: &begin{Checkpoint: held.Point.Checkpoint}})
	return c, err
}

// sendSnapshot leaves the standby's instant as it is, since a snapshot that it lacks was taken after that.
func (r *round) sendSnapshot(ctx context.Context, id string) error {
	tops := r.source.Snapshots[id]
	c, err := r.begin(tops)
	if err != nil {
		return err
	}
	err = r.readSnapshot(ctx, id, c.since, func(name string, disk virt.DiskReader) error {
		return r.sendDisk(ctx, c, name, disk)
	})
	if err != nil {
		return err
	}
	held := r.link.state
	_, err = r.link.call(request{End: &end{
		Point: journal.Point{At: held.Point.At, Checkpoint: c.since}, Snapshot: id,
		Disks: slices.Collect(maps.Keys(tops)), Snapshots: r.snapshots, Files: slices.Collect(maps.Keys(held.Files)),
	}})
	return err
}

func (r *round) readSnapshot(ctx context.Context, id, since string, read func(string, virt.DiskReader) error) error {
	dir := r.guest.Files.Dir(r.source)
	for name, top := range r.source.Snapshots[id] {
		if chain, err := dir.Chain(top); err != nil || !chain.Linked() {
			return cmp.Or(err, error(fault.New(fault.Conflict,
				"a snapshot's layers name another host's paths, which changes when the guest stops")))
		}
		disk, err := dir.Tool.OpenDisk(ctx, dir.Layer(top), since)
		if err != nil {
			return err
		}
		if err := errors.Join(read(name, disk), disk.Close()); err != nil {
			return err
		}
	}
	return nil
}

func (r *round) sendGuest(ctx context.Context, running bool) error {
	c, err := r.begin(r.source.Tops)
	if err != nil {
		return err
	}
	now := time.Now()
	if len(r.source.Tops) == 0 { // All the disks are in Ceph, so only the auxiliary files are left.
		if r.comparison != nil {
			r.comparison.At = now
		}
		return r.end(ctx, journal.Point{At: now})
	}
	if same, err := r.unchanged(ctx, c, running); err != nil {
		return err
	} else if same {
		return r.end(ctx, journal.Point{At: now, Checkpoint: c.since})
	}
	tracking := virt.Tracking{Checkpoint: virt.StandbyCheckpoint + rand.Text(), Since: c.since}
	return r.guest.ExportDisks(ctx, r.Copy, tracking, func(ctx context.Context, export guest.Export) error {
		for name, disk := range export.Disks {
			if err := r.sendDisk(ctx, c, name, disk); err != nil {
				return err
			}
		}
		point := journal.Point{At: export.At, Checkpoint: tracking.Checkpoint}
		if err := r.end(ctx, point); err != nil || r.comparison == nil {
			return err
		}
		return r.compareGuest(ctx, export, point)
	})
}

// unchanged spares an idle guest the export.
func (r *round) unchanged(ctx context.Context, c course, running bool) (bool, error) {
	held := r.link.state
	if c.since == "" || r.comparison != nil || len(r.source.LostTops) > 0 {
		return false, nil
	} else if !running {
		return r.stopped != "" && r.stopped == r.stampTops(), nil
	}
	var tops []string
	dir := r.guest.Files.Dir(r.source)
	for disk, top := range r.source.Tops {
		if size, err := dir.Size(top); err != nil || size != held.Sizes[disk] {
			return false, err
		}
		tops = append(tops, dir.Join(top))
	}
	return r.service.Guests.Hypervisor.Unchanged(ctx, r.ServerID, tops, c.since)
}

// stampTops returns "" if it cannot tell.
func (r *round) stampTops() (stamp string) {
	for _, top := range slices.Sorted(maps.Values(r.source.Tops)) {
		info, err := os.Stat(r.guest.Files.Dir(r.source).Join(top))
		if err != nil {
			return ""
		}
		stamp += fmt.Sprintln(top, info.Size(), info.ModTime().UnixNano())
	}
	return stamp
}

// end sends the auxiliary files that have changed, and makes all that has arrived the standby.
func (r *round) end(ctx context.Context, point journal.Point) error {
	if err := r.guest.SaveTPM(ctx, r.source); err != nil {
		return err
	}
	stamps, err := stampsOf(r.guest.Files, r.source)
	held := &r.link.state
	for role, stamp := range stamps {
		if err == nil && stamp != held.Files[role] {
			err = r.sendFile(role)
		}
	}
	if err != nil {
		return err
	}
	message := &end{
		Point: point, Disks: slices.Collect(maps.Keys(r.source.Tops)), Snapshots: r.snapshots,
		Files: slices.Collect(maps.Keys(stamps)),
	}
	if point.Checkpoint == held.Point.Checkpoint && r.comparison == nil && maps.Equal(stamps, held.Files) &&
		len(held.Snapshots) == len(r.snapshots) && sameDisks(held.Sizes, r.source.Tops) && !held.Point.At.IsZero() {
		message = &end{Point: journal.Point{At: point.At}, Same: true}
	}
	if _, err := r.link.call(request{End: message}); err != nil {
		return err
	}
	held.Point.At = point.At
	r.noteInstant(point.At)
	return nil
}

func (r *round) sendFile(role string) error {
	file, err := os.Open(r.guest.Files.AuxFile(r.source, role))
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	data := make([]byte, maxData)
	for offset := int64(0); ; offset += maxData {
		n, err := file.ReadAt(data, offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if err := r.link.send(request{File: &filePart{role, offset, data[:n]}}); err != nil || n < maxData {
			return err
		}
	}
}

// compareGuest compares all of the disks that a round has just sent, and mends what differs.
func (r *round) compareGuest(ctx context.Context, export guest.Export, point journal.Point) error {
	if _, err := r.begin(r.source.Tops); err != nil {
		return err
	}
	r.comparison.At = point.At
	for name, disk := range export.Disks {
		differing, err := r.compareDisk(ctx, diskRequest{Name: name}, disk, true)
		if err != nil {
			return err
		}
		r.comparison.Repaired += differing
	}
	return r.end(ctx, point)
}

func (r *round) compareSnapshots(ctx context.Context) error {
	if r.comparison == nil || len(r.snapshots) == 0 {
		return nil
	}
	_, err := r.begin(r.source.Tops)
	for _, id := range r.snapshots {
		if err != nil {
			break
		}
		err = r.readSnapshot(ctx, id, "", func(name string, disk virt.DiskReader) error {
			differing, err := r.compareDisk(ctx, diskRequest{Name: name, Branch: true, Over: id}, disk, false)
			if differing > 0 && !slices.Contains(r.comparison.BadSnapshots, id) {
				r.comparison.BadSnapshots = append(r.comparison.BadSnapshots, id)
			}
			return err
		})
	}
	return err
}
