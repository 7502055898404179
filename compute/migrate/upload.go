package migrate

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"

	"github.com/ferry/ferry/compute/disks"
	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
	"github.com/ferry/ferry/virt/transfer"
)

// upload is what one task sends to one destination.
type upload struct {
	sender   *transfer.Sender
	peer     wire.Peer
	store    *disks.Store
	files    disks.Files
	progress *tasks.Progress
	// aside lets the server's standby be sent its rounds until resume is called.
	aside func() (resume func())

	sent wire.SendResult
	// delivered counts the files of each segment that the destination is known to have.
	delivered map[string]int
}

// namedFile is a file, and the name under which the destination knows it.
type namedFile struct{ name, path string }

func (m *move) uploadTo(peer wire.Peer) *upload {
	return &upload{
		sender: m.service.Sender, peer: peer, store: m.service.Store, files: m.files, progress: m.guest.Progress,
		delivered: map[string]int{}, aside: func() func() { return m.service.Standbys.Release(m.guest.ID) },
	}
}

// sendLayers sends the layers of each disk and its snapshots from the overlay up, and the auxiliary files. Until the
// guest is off it leaves out what the guest still writes to: the top layers, the UEFI variables and the TPM's state.
// The destination knows a layer by its place in its segment, and skips those that it has.
func (u *upload) sendLayers(ctx context.Context, c journal.Copy, guestIsOff bool) error {
	segments, err := segmentsFor(u.files, c, u.peer)
	if err != nil {
		return err
	}
	segments = slices.DeleteFunc(segments, func(s segment) bool { return s.disk != "" && !u.sends(c, s.disk) })
	var changes map[string]string
	if u.peer.Compare != "" {
		// These are the overlays that have stopped changing, and have yet to be sent.
		due := map[string]virt.File{}
		for _, s := range segments {
			if u.delivered[s.disk] == 0 && s.ready(guestIsOff) > 0 {
				due[s.disk] = s.files[0]
			}
		}
		if changes, err = u.findChanges(ctx, c, due); err != nil {
			return err
		}
	}
	var files []namedFile
	for _, s := range segments {
		s.files[0].Path = cmp.Or(changes[s.disk], s.files[0].Path)
		for n := u.delivered[s.key()]; n < s.ready(guestIsOff); n++ {
			files = append(files, namedFile{s.nameOf(n), s.files[n].Path})
		}
		u.delivered[s.key()] = s.ready(guestIsOff)
	}
	return u.send(ctx, append(files, u.auxFiles(c, guestIsOff)...))
}

// sends reports whether the peer is to get a disk.
func (u *upload) sends(c journal.Copy, disk string) bool {
	return c.Tops[disk] != "" && (!u.peer.OnlyVolumes || slices.Contains(c.Machine.LocalVolumes(), disk))
}

// auxFiles lists none if the root disk goes back to an older state, since the firmware's state must match it.
func (u *upload) auxFiles(c journal.Copy, withChanging bool) (files []namedFile) {
	if u.peer.OnlyVolumes && !c.Machine.BootsFromVolume() {
		return nil
	}
	for _, role := range c.Machine.Hardware.AuxFiles {
		path := u.files.AuxFile(c, role)
		if !layers.GuestWrites(role) || withChanging && disks.Exists(path) {
			files = append(files, namedFile{role, path})
		}
	}
	return files
}

func (u *upload) send(ctx context.Context, files []namedFile) error {
	defer u.aside()()
	sizes := make([]int64, len(files))
	for i, file := range files {
		info, err := os.Stat(file.path)
		if err != nil {
			return err
		}
		sizes[i] = info.Size()
		u.progress.Total.Add(sizes[i])
	}
	for i, file := range files {
		before, skipped := u.progress.Done.Load(), true
		bytes, err := u.sender.Send(ctx, u.peer, file.name, file.path, func(offset int64) {
			skipped = false
			u.progress.Done.Store(before + offset)
		})
		u.sent.Bytes += bytes
		if refused, ok := errors.AsType[*transfer.RefusedError](err); ok {
			return fault.Hide(fault.Refused, "the destination did not take the disk", refused)
		} else if err != nil {
			return err
		}
		if skipped {
			u.progress.Total.Add(-sizes[i])
		}
	}
	return nil
}
