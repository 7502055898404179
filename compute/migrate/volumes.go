package migrate

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/google/uuid"

	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt/layers"
)

// A local volume that lies outside any server travels as a stopped server's root disk would.

// VolumeHandlers lists the tasks that move such a volume, or a snapshot of one.
func (s *Service) VolumeHandlers() []tasks.Handler {
	open := func(task tasks.Task) *move { return s.moveOf(s.Guests.ForTask(task)) }
	return []tasks.Handler{
		tasks.Method(wire.ExpectVolume, open, (*move).expectVolume, "the destination could not get ready"),
		tasks.Method(wire.SendVolume, open, (*move).sendVolume, "the volume could not be sent"),
		tasks.Action(wire.AcceptVolume, open, (*move).acceptVolume, "the volume has not arrived whole"),
	}
}

// onVolume returns the move for a volume, which need not be the task's subject.
func (m *move) onVolume(ref wire.VolumeRef) (*move, error) {
	if err := uuid.Validate(ref.ID); err != nil {
		return nil, fmt.Errorf("volume %q: %w", ref.ID, err)
	}
	return m.service.moveOf(m.service.Guests.ForTask(tasks.Task{ServerID: ref.ID, Progress: m.guest.Progress})), nil
}

func (m *move) expectVolume(_ context.Context, volume wire.SizedVolume) (wire.Peer, error) {
	own, err := m.onVolume(volume.Volume)
	if err != nil {
		return wire.Peer{}, err
	}
	c, err := m.service.Store.AddVolume(volume, rand.Text())
	if err != nil {
		return wire.Peer{}, err
	}
	own.openTicket(c)
	return *m.service.peerFor(c), nil
}

func (m *move) sendVolume(ctx context.Context, args wire.SendVolumeArgs) (wire.SendResult, error) {
	_, file, err := m.service.Store.FindVolume(args.Volume)
	if err != nil {
		return wire.SendResult{}, err
	}
	u := m.uploadTo(args.Peer)
	err = u.send(ctx, []namedFile{{layers.Name(vm.RootDisk, 0), file.Path}})
	return u.sent, err
}

func (m *move) acceptVolume(_ context.Context, ref wire.VolumeRef) error {
	own, err := m.onVolume(ref)
	if err != nil {
		return err
	}
	c, _ := own.guest.RevokeTicket(ref.Copy)
	switch {
	case c.Volume && c.Complete():
		return nil
	case !c.Volume || c.Merged[vm.RootDisk] == 0:
		return errors.New("its file has not arrived")
	}
	return cmp.Or(own.files.ReleaseSpace(c), own.files.CompleteVolume(c))
}
