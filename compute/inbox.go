package compute

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/virt/layers"
	"github.com/ferry/ferry/virt/space"
)

// A source calls layers by layers.Name, and attachments by their roles.
const (
	baseName = "base"
	// rawSuffix follows the name of an adopted disk's lowest layer if that is raw.
	rawSuffix = ".raw"
)

// inbox takes in the files of an arriving copy. It merges each layer as it comes, so that the
// copy is always one overlay on its base.
type inbox struct {
	*server
	copyID string
}

// admit opens an arriving copy's ticket.
func (s *server) admit(c diskCopy) {
	if c.Ticket != "" {
		s.receiver.Admit(c.Ticket, inbox{s, c.ID})
	}
}

func (s *server) incomingBase(c diskCopy) string { return s.bases.Incoming(c.Machine.Base, c.Dir) }

// Expect adds to the copy's reservation, since a guest goes on writing while its disks are sent.
func (in inbox) Expect(ctx context.Context, name string, size, allocated int64) (string, error) {
	c, _ := in.findCopy(in.copyID)
	path, err := in.pathFor(c, name, size)
	if path == "" || name == baseName || err != nil {
		return path, err
	}
	if _, n, _ := layers.Parse(name); n > 0 || strings.HasSuffix(name, rawSuffix) {
		allocated *= 2 // it lies beside the overlay while it is merged or converted into that
	}
	return path, in.reserve(ctx, in.dir(c).Path, max(allocated-space.Used(path), 0))
}

func (in inbox) pathFor(c diskCopy, name string, size int64) (string, error) {
	if name == baseName && size == c.Machine.Base.Size {
		return in.incomingBase(c), nil
	}
	if slices.Contains(c.Machine.Hardware.AuxFiles, name) && !c.Borrowed {
		if exists(in.side(c, name)) {
			return "", nil
		}
		return in.side(c, name) + ".part", nil
	}
	name, raw := strings.CutSuffix(name, rawSuffix)
	disk, n, isLayer := layers.Parse(name)
	switch {
	case !isLayer || raw && n > 0 || c.Borrowed || c.Tops[disk] == "" || size <= 0 || n > c.Merged[disk]:
		return "", fmt.Errorf("a file %q of %d bytes was not expected", name, size)
	case n < c.Merged[disk]: // merging it again would put old data over new
		return "", nil
	}
	return in.dir(c).Join(name + ".part"), nil
}

func (in inbox) Accept(ctx context.Context, name, path string) error {
	c, _ := in.findCopy(in.copyID)
	if name == baseName {
		return errors.Join(in.bases.Install(ctx, c.Machine.Base, path), space.Release(path))
	}
	if layers.Travels(name) {
		return durable.Rename(path, in.side(c, name))
	}
	name, raw := strings.CutSuffix(name, rawSuffix)
	disk, n, _ := layers.Parse(name)
	if raw {
		converted := in.dir(c).Join(name)
		if err := errors.Join(in.Disks.Convert(ctx, path, converted), os.Remove(path)); err != nil {
			return err
		}
		path = converted
	}
	// No tool may open the file before its header has been judged.
	header, err := in.Disks.Header(path)
	if err != nil {
		return err
	}
	size := c.Machine.Sizes()[disk]
	if header.Size > size {
		return fmt.Errorf("%s holds %d bytes, more than the flavor's %d", name, header.Size, size)
	}
	if n == 0 {
		err = in.acceptOverlay(ctx, in.dir(c), disk, path, size)
	} else {
		err = in.acceptLayer(ctx, in.dir(c), disk, path)
	}
	if err != nil {
		return err
	}
	return in.updateCopy(&c, func(c *diskCopy) {
		if c.Merged == nil {
			c.Merged = map[string]int{}
		}
		c.Merged[disk] = n + 1
	})
}

func (in inbox) acceptOverlay(ctx context.Context, dir layers.Dir, disk, path string, size int64) error {
	if err := in.Disks.Rebase(ctx, path, dir.Under(disk)); err != nil {
		return err
	}
	if err := in.Disks.Check(ctx, path); err != nil {
		return err
	}
	if err := in.Disks.Grow(ctx, path, size); err != nil {
		return err
	}
	return durable.Rename(path, dir.Join(layers.Name(disk, 0)))
}

// acceptLayer rebases first: the layer still names the source's overlay, and a commit would write there.
func (in inbox) acceptLayer(ctx context.Context, dir layers.Dir, disk, path string) error {
	overlay := dir.Layer(layers.Name(disk, 0))
	if err := in.Disks.Rebase(ctx, path, overlay); err != nil {
		return err
	}
	return errors.Join(in.Disks.Commit(ctx, path, overlay.Path), os.Remove(path))
}
