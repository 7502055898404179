package migrate

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"path/filepath"

	"github.com/dustin/go-humanize"

	"github.com/ferry/ferry/compute/guest"
	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
)

// prepResize does on the destination all that can be done before the guest stops.
func (m *move) prepResize(ctx context.Context, args wire.PrepResizeArgs) (none wire.PrepResizeResult, _ error) {
	if err := m.guest.CheckFit(ctx, args.Machine); err != nil {
		return none, err
	}
	c, sizes := journal.Copy{ID: args.Copy, Machine: args.Machine, Live: args.Live}, args.Machine.Sizes()
	for disk, size := range args.Source.Sizes {
		if size > sizes[disk] {
			return none, fault.New(fault.Invalid, "the %s disk holds %s, and a disk never shrinks to the flavor's %s",
				disk, humanize.IBytes(uint64(size)), humanize.IBytes(uint64(sizes[disk])))
		}
	}
	if err := m.guest.Validate(ctx, c); err != nil {
		return none, err
	}
	if args.Live {
		if err := m.requireNoGuest(ctx); err != nil {
			return none, err
		}
	}
	if args.Over != "" {
		return none, m.prepareInPlace(ctx, c, args.Over)
	}
	return m.prepareToReceive(ctx, c, args)
}

func (m *move) prepareInPlace(ctx context.Context, c journal.Copy, oldID string) error {
	old, _, err := m.guest.Load(ctx, oldID)
	if err != nil {
		return err
	}
	c.Dir, c.Replaces, c.Snapshots = old.Dir, old.ID, old.Snapshots
	c.Adopted = virt.AdoptedFiles{Base: old.Adopted.Base, Disks: old.Adopted.Disks}
	c, err = m.journal.AddCopy(c)
	if err != nil || c.Tops != nil {
		return err
	}
	return m.files.CreateOver(ctx, c, old.Tops)
}

// sharesDirectory reports whether this host sees the nonce that the source has just written.
func (s *Service) sharesDirectory(source wire.CopyReport) bool {
	nonce, err := os.ReadFile(filepath.Join(s.Store.Instances, source.Dir, layers.NonceName))
	return err == nil && source.Nonce != "" && string(nonce) == source.Nonce
}

func (s *Service) peerFor(c journal.Copy) *wire.Peer {
	return &wire.Peer{Address: s.Address, Fingerprint: s.Receiver.Fingerprint, Ticket: c.Ticket}
}

func (m *move) prepareToReceive(
	ctx context.Context, c journal.Copy, args wire.PrepResizeArgs,
) (wire.PrepResizeResult, error) {
	store := m.service.Store
	c.Ticket, c.Borrowed = rand.Text(), m.service.sharesDirectory(args.Source)
	if c.Borrowed {
		c.Dir, c.Replaces = args.Source.Dir, args.Replaces
	} else {
		c.Over = args.Source.Over
	}
	c.Snapshots = args.Source.Snapshots
	standby, usable := m.usableStandby(args)
	if usable && !c.Borrowed {
		c.Over = nil
		c = guest.Over(standby, c)
	}
	c, err := m.journal.AddCopy(c)
	if err != nil {
		return wire.PrepResizeResult{}, err
	}
	result := wire.PrepResizeResult{Shared: c.Borrowed, Peer: m.service.peerFor(c)}
	if c.OverStandby {
		result.FromStandby, result.Peer.Compare, result.Peer.Since = true, c.ID, args.Source.Checkpoint
	}
	fetchErr := store.FetchBase(ctx, args.NewCopy, m.guest.Progress)
	if ctx.Err() != nil || fault.Is(fetchErr, fault.Refused) {
		return result, fetchErr
	}
	if fetchErr != nil {
		m.service.Log.InfoContext(ctx, "the base image will come from the source",
			"server", m.guest.ID, "reason", fetchErr)
		result.NeedsBase = true
		if err := store.Reserve(ctx, m.files.IncomingBase(c), c.Machine.Base.Size); err != nil {
			return result, err
		}
	}
	switch {
	case c.Tops != nil:
	case c.OverStandby:
		err = m.createOverStandby(ctx, c, standby)
	case c.Borrowed && c.Live:
		err = m.files.Create(ctx, c, args.Source.Tops)
	case c.Borrowed:
		err = m.files.CreateOver(ctx, c, args.Source.Tops)
	default:
		err = m.createToReceive(ctx, c, args.Source)
	}
	m.openTicket(c)
	return result, err
}

// createToReceive reserves space for the disks that will arrive, and makes those that the new flavor adds.
func (m *move) createToReceive(ctx context.Context, c journal.Copy, source wire.CopyReport) error {
	if err := m.service.Store.Reserve(ctx, m.files.Dir(c).Path, source.Bytes); err != nil {
		return err
	}
	arriving := map[string]string{}
	for disk := range source.Sizes {
		arriving[disk] = topAbove(source.Snapshots, disk)
	}
	return m.files.Create(ctx, c, arriving)
}

// finishResize ends the transfer, and makes the new copy the guest.
func (m *move) finishResize(ctx context.Context, args wire.FinishResizeArgs) error {
	if c, _ := m.journal.FindCopy(args.Copy); c.Ticket != "" {
		m.service.Receiver.Revoke(c.Ticket)
		if !maps.Equal(c.Merged, args.Layers) {
			return fmt.Errorf("the source sent the layers %v, but only %v have arrived", args.Layers, c.Merged)
		}
		if err := m.endTransfer(c); err != nil {
			return err
		}
	}
	return m.guest.ActivateOverStandby(ctx, args.Copy, args.Start)
}

// endTransfer records that all of a copy has arrived. Its ticket must have been revoked.
func (m *move) endTransfer(c journal.Copy) error {
	if err := m.files.ReleaseSpace(c); err != nil {
		return err
	}
	return m.journal.UpdateCopy(&c, func(c *journal.Copy) { c.Ticket, c.Merged, c.Over = "", nil, nil })
}
