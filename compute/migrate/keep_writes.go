package migrate

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ferry/ferry/compute/diff"
	"github.com/ferry/ferry/compute/disks"
	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
	"github.com/ferry/ferry/virt/transfer"
)

// compareTimeout allows for a slow disk to read one request's worth.
const compareTimeout = 2 * time.Minute

// On the control stream of a returning copy, the old host first lists the disks of which it wants only the
// changes. It then answers each digestRequest.
type (
	digestRequest struct {
		diff.Request
		Disk string `json:"disk"`
	}
	digestReply struct {
		Digests []byte `json:"digests"`
		Error   string `json:"error,omitempty"`
	}
)

// prepReturn makes a third copy, so that the kept one stays whole until the guest has started again. The changes
// arrive in new layers over the kept copy's. If the guest's own layers lie there already, they are used as they are.
// A disk whose changes are not wanted gets a new layer over the kept copy's, which stays empty.
func (m *move) prepReturn(ctx context.Context, args wire.PrepReturnArgs) (result wire.PrepReturnResult, err error) {
	c := journal.Copy{ID: args.Copy, Machine: args.Machine, Replaces: args.Kept}
	if err := cmp.Or(m.guest.CheckFit(ctx, args.Machine), m.guest.Validate(ctx, c)); err != nil {
		return result, err
	}
	if _, err := m.checkCopy(ctx, wire.CheckCopyArgs{CopyRef: wire.CopyRef{Copy: args.Kept}}); err != nil {
		return result, err
	}
	kept, _ := m.journal.FindCopy(args.Kept)
	c.Dir, c.Adopted = kept.Dir, virt.AdoptedFiles{Base: kept.Adopted.Base, Disks: kept.Adopted.Disks}
	c.Snapshots = kept.Snapshots
	guest, inPlace := m.journal.FindCopy(args.Replaces)
	switch {
	case !args.Stacked:
		c.Ticket = rand.Text()
	case inPlace:
	case m.service.sharesDirectory(args.Source):
		c.Borrowed, guest.Tops = true, args.Source.Tops
	default:
		return result, fault.New(fault.Refused, "the old host no longer sees the server's directory")
	}
	// The firmware's state comes from the same copy as the root disk.
	if args.Stacked && (!args.OnlyVolumes || c.Machine.BootsFromVolume()) {
		c.Replaces = args.Replaces
	}
	c, err = m.journal.AddCopy(c)
	switch {
	case err != nil, c.Tops != nil:
	case args.Stacked && args.OnlyVolumes:
		older, newer := maps.Clone(kept.Tops), map[string]string{}
		for _, disk := range c.Machine.LocalVolumes() {
			newer[disk] = guest.Tops[disk]
			delete(older, disk)
		}
		err = m.files.CreateBeside(ctx, c, older, newer)
	case args.Stacked:
		err = m.files.Create(ctx, c, guest.Tops)
	default:
		err = m.files.CreateOver(ctx, c, kept.Tops)
	}
	if err == nil && !args.Stacked {
		// The layers must inherit before the changes arrive, so that those are marked.
		c, _ = m.journal.FindCopy(c.ID)
		err = m.files.PrepareCheckpoints(ctx, c)
		m.openTicket(c)
		result.Peer = m.service.peerFor(c)
		result.Peer.Compare, result.Peer.OnlyVolumes = c.ID, args.OnlyVolumes
	}
	return result, err
}

// returnInbox is the inbox of a copy that lies over a kept one.
type returnInbox struct{ inbox }

// Control compares with the kept copy, which nothing changes meanwhile.
func (in returnInbox) Control(ctx context.Context, stream *transfer.Stream) {
	c, _ := in.journal.FindCopy(in.copyID)
	kept, _ := in.journal.FindCopy(c.Replaces)
	wanted := slices.DeleteFunc(slices.Collect(maps.Keys(c.Planned)), func(disk string) bool {
		return c.Merged[disk] > 0
	})
	opened := map[string]virt.LayerReader{}
	defer func() {
		for _, disk := range opened {
			_ = disk.Close()
		}
	}()
	answer := func(request digestRequest) ([]byte, error) {
		if opened[request.Disk] == nil {
			segments, _, err := segmentsOf(in.files, kept)
			at := slices.IndexFunc(segments, func(s segment) bool { return s.disk != "" && s.disk == request.Disk })
			if at < 0 {
				return nil, cmp.Or(err, fmt.Errorf("there is no disk %q", request.Disk))
			}
			disk, err := in.store.Tool.OpenLayers(ctx, segments[at].files)
			if err != nil {
				return nil, err
			}
			opened[request.Disk] = disk
		}
		return diff.Digests(opened[request.Disk], request.Request)
	}
	for err := transfer.Send(stream, wanted); err == nil; {
		var request digestRequest
		var reply digestReply
		if request, err = transfer.Receive[digestRequest](stream); err != nil {
			return
		}
		if reply.Digests, err = answer(request); err != nil {
			reply.Error = err.Error()
		}
		err = transfer.Send(stream, reply)
	}
}

// findChanges returns, for each disk of which the old host wants only the changes, a layer that holds them. That
// layer is sent in place of the disk's overlay, which must have stopped changing.
func (u *upload) findChanges(
	ctx context.Context,
	c journal.Copy,
	overlays map[string]virt.File,
) (map[string]string, error) {
	if len(overlays) == 0 {
		return nil, nil
	} else if u.peer.Since != "" {
		return u.extractMarked(ctx, c, overlays)
	}
	ctx, closeStream := context.WithCancel(ctx)
	defer closeStream()
	stream, err := u.sender.OpenControl(ctx, u.peer, compareTimeout)
	if err != nil {
		return nil, lostOldHost(err)
	}
	defer func() { u.sent.Bytes += stream.Carried() }()
	stream.SetDeadline(time.Now().Add(compareTimeout))
	wanted, err := transfer.Receive[[]string](stream)
	if err != nil {
		return nil, lostOldHost(err)
	}
	paths, dir := map[string]string{}, u.files.Dir(c)
	for disk, overlay := range overlays {
		if !slices.Contains(wanted, disk) {
			continue
		}
		// A transfer that resumes needs the very same file.
		paths[disk] = dir.Join(layers.ChangesName(disk, u.peer.Compare))
		if disks.Exists(paths[disk]) {
			continue
		}
		if err := u.extractChanges(ctx, stream, dir, disk, overlay, paths[disk]); err != nil {
			return nil, err
		}
	}
	return paths, nil
}

func lostOldHost(err error) error {
	return fault.Hide(fault.Refused, "the old host broke the comparison off", err)
}

func (u *upload) extractChanges(
	ctx context.Context, stream *transfer.Stream, dir layers.Dir, name string, overlay virt.File, path string,
) error {
	disk, err := dir.Tool.OpenLayers(ctx, []virt.File{overlay})
	if err != nil {
		return err
	}
	defer func() { _ = disk.Close() }()
	changed, err := diff.Changed(ctx, disk, func(request diff.Request) ([]byte, error) {
		stream.SetDeadline(time.Now().Add(compareTimeout))
		err := transfer.Send(stream, digestRequest{request, name})
		reply, readErr := transfer.Receive[digestReply](stream)
		if reply.Error != "" {
			err = errors.New(wire.Truncate(reply.Error))
		}
		if err := cmp.Or(err, readErr); err != nil {
			return nil, lostOldHost(err)
		}
		return reply.Digests, nil
	}, func(bytes int64) {
		u.progress.Total.Add(bytes)
		u.progress.Done.Add(bytes)
	})
	if err != nil {
		return err
	}
	return u.extract(ctx, dir, overlay, changed, path)
}

// extract makes a layer with the changed parts of an overlay.
func (u *upload) extract(
	ctx context.Context, dir layers.Dir, overlay virt.File, changed []virt.Extent, path string,
) error {
	header, err := dir.Tool.Header(overlay.Path)
	var bytes int64
	for _, part := range changed {
		bytes += part.Length
	}
	if err := cmp.Or(err, u.store.CheckSpace(ctx, dir.Path, bytes)); err != nil {
		return err
	}
	if err := dir.Tool.Extract(ctx, overlay, header.Size, changed, path+".part"); err != nil {
		return err
	}
	return durable.Rename(path+".part", path)
}
