package migrate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/ferry/ferry/compute/disks"
	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
	"github.com/ferry/ferry/virt/space"
)

// In a transfer, a layer is named by its segment, an auxiliary file by its role, and the base image by
// baseName.
const (
	baseName = "base"
	// rawSuffix follows the name of an adopted disk's lowest layer if that is raw.
	rawSuffix = ".raw"
)

// inbox receives the files of an incoming copy. It merges each layer as it arrives, so that the copy is
// always one overlay on its base or on its snapshots.
type inbox struct {
	store   *disks.Store
	files   disks.Files
	journal *journal.Entry
	copyID  string
}

// openTicket lets a source send files for a copy that has a ticket.
func (m *move) openTicket(c journal.Copy) {
	files := inbox{m.service.Store, m.files, m.journal, c.ID}
	switch {
	case c.Ticket == "" || c.Role != journal.Incoming:
	case c.Live:
		m.service.Receiver.Admit(c.Ticket, liveInbox{files, m.service})
	case c.Replaces != "" && !c.Borrowed:
		m.service.Receiver.Admit(c.Ticket, returnInbox{files})
	default:
		m.service.Receiver.Admit(c.Ticket, files)
	}
}

// Expect returns where to write a file, or "" if it has arrived before. It also adds to the copy's
// reservation of space, because a guest goes on writing while its disks are sent.
func (in inbox) Expect(ctx context.Context, name string, size, allocated int64) (string, error) {
	c, _ := in.journal.FindCopy(in.copyID)
	if c.Role != journal.Incoming {
		return "", errors.New("the copy takes no more files")
	}
	path, err := in.pathFor(c, name, size)
	if path == "" || name == baseName || err != nil {
		return path, err
	}
	if _, n, raw, _ := parseSegment(name); n > 0 || c.Planned != nil || raw {
		allocated *= 2 // The file lies beside the overlay while it is merged or converted into it.
	}
	return path, in.store.Reserve(ctx, in.files.Dir(c).Path, max(allocated-space.Used(path), 0))
}

func (in inbox) pathFor(c journal.Copy, name string, size int64) (string, error) {
	if name == baseName && size == c.Machine.Base.Size {
		return in.files.IncomingBase(c), nil
	}
	if slices.Contains(c.Machine.Hardware.AuxFiles, name) && !c.Borrowed {
		if disks.Exists(in.files.AuxFile(c, name)) {
			return "", nil
		}
		return in.files.AuxFile(c, name) + ".part", nil
	}
	s, n, _, isLayer := parseSegment(name)
	place, expected := placeOf(c, s)
	switch {
	case !isLayer || !expected || c.Borrowed || size <= 0 || n > c.Merged[s.key()]:
		return "", fmt.Errorf("a file %q of %d bytes was not expected", name, size)
	case n < c.Merged[s.key()]: // It has been merged, and merging it again would put old data over new.
		return "", nil
	case s.disk == "":
		return in.files.Dir(c).Join(place.layer + ".part"), nil
	}
	return in.files.Dir(c).Join(layers.Name(s.disk, n) + ".part"), nil
}

// placeOf fills in the names of the layer that a segment becomes, and of the one below it. That one must have arrived.
func placeOf(c journal.Copy, s segment) (place segment, expected bool) {
	if s.disk != "" {
		place = segment{disk: s.disk, layer: c.Tops[s.disk], below: c.Over[s.disk]}
		return place, place.layer != "" && (place.below == "" || c.Merged[place.below] > 0)
	}
	disk, n, _ := layers.Parse(s.layer)
	_, top, _ := layers.Parse(c.Tops[disk])
	s.disk = disk
	return s, c.Planned == nil && n < top && (s.below == "" || c.Merged[s.below] > 0)
}

func (in inbox) Accept(ctx context.Context, name, path string) error {
	c, _ := in.journal.FindCopy(in.copyID)
	if name == baseName {
		return errors.Join(in.store.Bases.Install(ctx, c.Machine.Base, path), space.Release(path))
	}
	if layers.IsTransferred(name) {
		return durable.Rename(path, in.files.AuxFile(c, name))
	}
	s, n, raw, _ := parseSegment(name)
	place, _ := placeOf(c, s)
	dir := in.files.Dir(c)
	if raw {
		converted := dir.Join(place.layer)
		if err := errors.Join(in.store.Tool.Convert(ctx, path, converted), os.Remove(path)); err != nil {
			return err
		}
		path = converted
	}
	// No tool may open the file before its header has been checked.
	header, err := in.store.Tool.Header(path)
	if err != nil {
		return err
	}
	size := c.Machine.Sizes()[place.disk]
	if header.Size > size {
		return fmt.Errorf("%s holds %d bytes, more than the flavor's %d", name, header.Size, size)
	}
	if s.disk == "" { // A snapshot keeps its size.
		size = header.Size
	}
	// A disk that lies over a kept copy's gets only changes, from its first layer on.
	if n == 0 && c.Planned[place.disk] == "" {
		err = in.acceptOverlay(ctx, dir, place, path, size)
	} else {
		err = in.acceptLayer(ctx, dir.Layer(place.layer), path)
	}
	if err != nil {
		return err
	}
	return in.journal.UpdateCopy(&c, func(c *journal.Copy) {
		if c.Merged == nil {
			c.Merged = map[string]int{}
		}
		c.Merged[s.key()] = n + 1
	})
}

func (in inbox) acceptOverlay(ctx context.Context, dir layers.Dir, place segment, path string, size int64) error {
	backing := dir.Under(place.disk)
	if place.below != "" {
		backing = dir.Layer(place.below)
	}
	if err := in.store.Tool.Rebase(ctx, path, backing); err != nil {
		return err
	}
	if err := in.store.Tool.Check(ctx, path); err != nil {
		return err
	}
	if err := in.store.Tool.Grow(ctx, path, size); err != nil {
		return err
	}
	return durable.Rename(path, dir.Join(place.layer))
}

// acceptLayer commits a layer into the overlay. It rebases the layer first, because its header still names
// the source's overlay and a commit would write there.
func (in inbox) acceptLayer(ctx context.Context, overlay virt.File, path string) error {
	if err := in.store.Tool.Rebase(ctx, path, overlay); err != nil {
		return err
	}
	return errors.Join(in.store.Tool.Commit(ctx, path, overlay.Path), os.Remove(path))
}
