package migrate

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"

	"github.com/ferry/ferry/compute/disks"
	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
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

	sent wire.SendResult
	// delivered counts the layers of each disk that the destination is known to have.
	delivered map[string]int
}

// namedFile is a file, and the name under which the destination knows it.
type namedFile struct{ name, path string }

func (m *move) uploadTo(peer wire.Peer) *upload {
	return &upload{
		sender: m.service.Sender, peer: peer, store: m.service.Store, files: m.files, progress: m.guest.Progress,
		delivered: map[string]int{},
	}
}

// sendLayers sends each disk's layers from the overlay up, and the auxiliary files. Until the guest is off it
// leaves out what the guest still writes to: the top layers, the UEFI variables and the TPM's state. The
// destination knows a layer by its place in the chain, and skips those that it has.
func (u *upload) sendLayers(ctx context.Context, c journal.Copy, guestIsOff bool) error {
	chains, err := u.files.Chains(c)
	if err != nil {
		return err
	}
	var changes map[string]string
	// These are the disks whose overlays have stopped changing, and have yet to be sent.
	due := maps.Clone(chains)
	maps.DeleteFunc(due, func(disk string, chain layers.Chain) bool {
		return u.delivered[disk] > 0 || len(chain.Files) == 1 && !guestIsOff
	})
	if u.peer.Compare != "" && len(due) > 0 {
		changes, err = u.findChanges(ctx, c, due)
		if err != nil {
			return err
		}
	}
	var files []namedFile
	for disk, chain := range chains {
		ready := len(chain.Files)
		if !guestIsOff {
			ready--
		}
		chain.Files[0].Path = cmp.Or(changes[disk], chain.Files[0].Path)
		for n := u.delivered[disk]; n < ready; n++ {
			name := layers.Name(disk, n)
			if chain.Files[n].Format == cloud.Raw {
				name += rawSuffix
			}
			files = append(files, namedFile{name, chain.Files[n].Path})
		}
		u.delivered[disk] = ready
	}
	return u.send(ctx, append(files, u.auxFiles(c, guestIsOff)...))
}

func (u *upload) auxFiles(c journal.Copy, withChanging bool) (files []namedFile) {
	for _, role := range c.Machine.Hardware.AuxFiles {
		path := u.files.AuxFile(c, role)
		if !layers.GuestWrites(role) || withChanging && disks.Exists(path) {
			files = append(files, namedFile{role, path})
		}
	}
	return files
}

func (u *upload) send(ctx context.Context, files []namedFile) error {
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
