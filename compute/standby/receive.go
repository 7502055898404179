package standby

import (
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/ferry/ferry/compute/diff"
	"github.com/ferry/ferry/compute/disks"
	"github.com/ferry/ferry/compute/guest"
	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
	"github.com/ferry/ferry/virt/transfer"
)

// spaceStep is how much a round may write between two checks of the free space.
const spaceStep = 64 << 20

var errInUse = fault.New(fault.Conflict, "a move or a failover is using the standby")

// Control implements transfer.Controller.
func (k *keeper) Control(ctx context.Context, stream *transfer.Stream) {
	requests, replies := gob.NewDecoder(stream), gob.NewEncoder(stream)
	now, err := k.describe()
	if err == nil {
		err = replies.Encode(reply{State: now})
	}
	for err == nil {
		var first request
		if requests.Decode(&first) != nil || first.Begin == nil {
			return
		}
		err = k.gate.run(ctx, func(ctx context.Context) error {
			// An interruption must also end a wait for the sender.
			defer context.AfterFunc(ctx, func() { stream.SetDeadline(time.Now()) })()
			r := &arrival{keeper: k, layers: map[string]virt.File{}}
			return r.serve(ctx, first, requests, replies)
		})
	}
	if ctx.Err() != nil {
		return
	} else if fault.Is(err, fault.Refused) {
		_ = k.note(err)
	}
	// The sender may be busy writing blocks, and reads the cause only once that has failed.
	stream.SetDeadline(time.Now().Add(time.Second))
	_ = replies.Encode(reply{Error: fault.From(err)})
}

func (k *keeper) describe() (*state, error) {
	c, err := k.copy()
	if err != nil {
		return nil, err
	}
	files, dir := k.guest.Files, k.guest.Files.Dir(c)
	now := &state{
		Point: c.Point, NeedsBase: dir.Base.Path != "" && !disks.Exists(dir.Base.Path), Sizes: map[string]int64{},
		Snapshots: slices.Sorted(maps.Keys(c.Snapshots)),
	}
	for disk, top := range c.Tops {
		if now.Sizes[disk], err = dir.Size(top); err != nil {
			return nil, err
		}
	}
	if now.Below, err = snapshotsBelow(files, c, c.Tops); err != nil {
		return nil, err
	}
	now.Files, err = stampsOf(files, c)
	return now, err
}

// arrival is the standby's end of one round. Until its end it writes only to files that are no part of the standby.
type arrival struct {
	*keeper
	standby journal.Copy
	dir     layers.Dir
	// layers has the new layer of each disk, and layer is the one that is open.
	layers map[string]virt.File
	layer  virt.File
	reader virt.DiskReader
	writer virt.DiskWriter
	// room is what may still be written before the next check of the free space.
	room  int64
	files []string
}

func (a *arrival) serve(ctx context.Context, next request, requests *gob.Decoder, replies *gob.Encoder) error {
	defer func() { _ = a.closeLayer() }() // The next round compares whatever is left in it.
	for {
		answer, err := a.handle(ctx, next)
		if err == nil && next.Blocks == nil && next.File == nil {
			err = replies.Encode(answer)
		}
		if err != nil || next.End != nil {
			return err
		}
		next = request{}
		if err := requests.Decode(&next); err != nil {
			return err
		}
	}
}

func (a *arrival) handle(ctx context.Context, r request) (answer reply, err error) {
	switch {
	case r.Begin != nil:
		err = a.begin(*r.Begin)
	case r.Disk != nil:
		return a.openLayer(ctx, *r.Disk)
	case r.Digests != nil && a.reader != nil:
		answer.Digests, err = diff.Digests(comparedDisk{DiskReader: a.reader}, *r.Digests)
	case r.Blocks != nil && a.layer.Path != "":
		err = a.write(ctx, *r.Blocks)
	case r.File != nil:
		err = a.writeFile(ctx, *r.File)
	case r.End != nil && r.End.Same:
		err = a.guest.Journal.UpdateCopy(&a.standby, func(c *journal.Copy) { c.Point.At = r.End.Point.At })
	case r.End != nil:
		if err = a.end(ctx, *r.End); err == nil {
			answer.State, err = a.describe()
		}
	default:
		err = errors.New("the request is unknown, or out of turn")
	}
	return answer, err
}

func (a *arrival) begin(b begin) (err error) {
	a.standby, err = a.copy()
	a.dir = a.guest.Files.Dir(a.standby)
	switch {
	case err != nil:
	case a.guest.UnderQuarantine(a.standby):
		err = fault.New(fault.Refused,
			"a quarantined disk lies on the standby's layers, until `ferry doctor --discard` deletes it")
	case len(a.guest.Journal.OthersInDir(a.standby)) > 0:
		err = errInUse
	case a.standby.Point.Checkpoint != b.Checkpoint:
		err = fault.New(fault.Conflict, "the standby has changed since the last round")
	}
	return err
}

func (a *arrival) openLayer(ctx context.Context, r diskRequest) (answer reply, err error) {
	if err := a.closeLayer(); err != nil {
		return answer, err
	}
	name := layers.Name(r.Name, 0)
	if disk, _, _ := layers.Parse(name); disk != r.Name || disk == "" || r.Size <= 0 {
		return answer, fmt.Errorf("a disk %q of %d bytes was not expected", r.Name, r.Size)
	}
	lower, below := a.standby.Tops[r.Name], a.dir.Under(r.Name)
	if r.Branch {
		lower = a.standby.Snapshots[r.Over][r.Name]
	}
	if lower != "" {
		below = a.dir.Layer(lower)
	}
	tool := a.dir.Tool
	a.layer = a.dir.Layer(name + ".part")
	a.layers[r.Name] = a.layer
	if answer.Leftover = a.leftover(ctx, virt.Header{Size: r.Size, Backing: below.Path}); answer.Leftover == nil {
		err = cmp.Or(ctx.Err(), durable.Remove(a.layer.Path))
		if err == nil {
			err = tool.CreateLayer(ctx, a.layer.Path, below, r.Size)
		}
	}
	if err == nil && (r.Compare || answer.Leftover != nil) {
		a.reader, err = tool.OpenDisk(ctx, a.layer, "")
	}
	if err == nil && r.Compare {
		answer.Data, err = collect(a.reader.Data(ctx))
	}
	return answer, err
}

// leftover returns nil unless a broken round has left a layer that is worth going on with.
func (a *arrival) leftover(ctx context.Context, wanted virt.Header) extents {
	tool := a.dir.Tool
	if header, err := tool.Header(a.layer.Path); err != nil || header != wanted || tool.Check(ctx, a.layer.Path) != nil {
		return nil
	}
	content, err := tool.OpenLayers(ctx, []virt.File{a.layer})
	if err != nil {
		return nil
	}
	defer func() { _ = content.Close() }()
	return union(content.Extents())
}

func (a *arrival) closeLayer() (err error) {
	if a.reader != nil {
		err = a.reader.Close()
	}
	if a.writer != nil {
		err = errors.Join(err, a.writer.Close())
	}
	a.reader, a.writer = nil, nil
	return err
}

// useSpace keeps a standby from filling the disk, which would pause the host's own guests.
func (a *arrival) useSpace(ctx context.Context, data []byte) error {
	if a.room -= int64(len(data)); a.room >= 0 {
		return nil
	}
	a.room = spaceStep
	return a.service.Guests.Store.CheckSpace(ctx, a.dir.Path, spaceStep)
}

func (a *arrival) write(ctx context.Context, b blocks) (err error) {
	if a.writer == nil {
		if err := a.closeLayer(); err != nil {
			return err
		}
		// The writer outlasts an interruption, so that it can still save what has arrived.
		writer, err := a.dir.Tool.WriteDisk(context.WithoutCancel(ctx), a.layer)
		if err != nil {
			return err
		}
		a.writer = writer
	}
	if b.Data == nil {
		return a.writer.Zero(b.Extent)
	}
	if err = a.useSpace(ctx, b.Data); err == nil {
		_, err = a.writer.WriteAt(b.Data, b.Offset)
	}
	return err
}

func (a *arrival) writeFile(ctx context.Context, part filePart) error {
	if !layers.IsTransferred(part.Role) {
		return fmt.Errorf("a file %q was not expected", part.Role)
	} else if err := a.useSpace(ctx, part.Data); err != nil {
		return err
	}
	flags := os.O_WRONLY | os.O_CREATE
	if part.Offset == 0 {
		flags, a.files = flags|os.O_TRUNC, append(a.files, part.Role)
	}
	file, err := os.OpenFile(a.guest.Files.AuxFile(a.standby, part.Role)+".part", flags, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(part.Data, part.Offset)
	return errors.Join(err, file.Close())
}

// end moves all the disks on to the new point in one write of the journal. The layers that were the top are not
// changed before that, so the standby is whole whenever either host dies.
func (a *arrival) end(ctx context.Context, e end) error {
	if err := a.closeLayer(); err != nil {
		return err
	}
	tops := map[string]string{}
	for _, disk := range e.Disks {
		layer, changed := a.layers[disk]
		name, err := a.dir.NextName(disk)
		if !changed {
			name = a.standby.Tops[disk]
		} else if err == nil {
			err = durable.Rename(layer.Path, a.dir.Join(name))
		}
		if err != nil || name == "" {
			return cmp.Or(err, fmt.Errorf("the %s disk has not arrived", disk))
		}
		tops[disk] = name
	}
	snapshots := map[string]map[string]string{}
	for id, held := range a.standby.Snapshots {
		if slices.Contains(e.Snapshots, id) {
			snapshots[id] = guest.OnlyDisks(held, e.Disks)
		}
	}
	if e.Snapshot != "" {
		snapshots[e.Snapshot] = maps.Clone(tops)
		if err := a.cover(ctx, tops); err != nil {
			return err
		}
	}
	if err := a.removeParts(); err != nil {
		return err
	}
	for _, role := range a.files {
		path := a.guest.Files.AuxFile(a.standby, role)
		if err := durable.Rename(path+".part", path); err != nil {
			return err
		}
	}
	defer a.arrived.Send()
	if a.standby.Point.At.IsZero() || !sameDisks(tops, a.standby.Tops) {
		defer a.service.changed.Send()
	}
	return a.guest.Journal.UpdateCopy(&a.standby, func(c *journal.Copy) {
		c.Tops, c.Snapshots, c.Point = tops, snapshots, e.Point
		c.Machine.Hardware.AuxFiles = slices.DeleteFunc(e.Files, func(role string) bool {
			return !layers.IsTransferred(role)
		})
	})
}

// cover puts empty layers over those that a snapshot is to hold.
func (a *arrival) cover(ctx context.Context, tops map[string]string) error {
	for disk, held := range tops {
		size, err := a.dir.Size(held)
		name, nameErr := a.dir.NextName(disk)
		if err := cmp.Or(err, nameErr); err != nil {
			return err
		}
		if err := a.dir.Tool.CreateLayer(ctx, a.dir.Join(name), a.dir.Layer(held), size); err != nil {
			return err
		}
		tops[disk] = name
	}
	return durable.Sync(a.dir.Path)
}

// removeParts deletes what a broken round has left of a volume that has been detached since.
func (a *arrival) removeParts() error {
	entries, err := os.ReadDir(a.dir.Path)
	for _, entry := range entries {
		if name := entry.Name(); strings.HasPrefix(name, vm.VolumeDisk("")) && strings.HasSuffix(name, ".part") {
			err = errors.Join(err, durable.Remove(a.dir.Join(name)))
		}
	}
	return err
}

func sameDisks[A, B any](a map[string]A, b map[string]B) bool {
	return maps.EqualFunc(a, b, func(A, B) bool { return true })
}
