package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"sync"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/ovs"
	"github.com/ferry/ferry/virt/transfer"
)

// On the control stream of a live migration, the destination first answers unasked. That proves that no
// earlier stream has taken the guest, or still can. The source then sends an offer, a handover and the end of
// the console log, and the destination answers each. A guest's connections under OVN come before and after the handover.
type (
	offer struct {
		virt.MigrationOffer
		// Layers counts each disk's layers below the top, all of which the destination must have merged.
		Layers  map[string]int `json:"layers"`
		Console string         `json:"console"`
	}
	// handover gives the destination the guest. With no cookie, it says that the source has failed.
	handover struct {
		Cookie []byte `json:"cookie"`
		Paused bool   `json:"paused"`
		// Tracked makes this a message about connections instead.
		Tracked *tracked `json:"tracked,omitempty"`
	}
	answer struct {
		// Refusal proves that the guest has not run on the destination, and will not on this stream.
		Refusal *fault.Error `json:"refusal,omitempty"`
		// Cookie, and Ticket for QEMU's streams, answer an offer. Taken answers a handover.
		Cookie []byte `json:"cookie,omitempty"`
		Ticket string `json:"ticket,omitempty"`
		Taken  bool   `json:"taken,omitempty"`
	}
)

// liveInbox is the inbox of a copy that a live migration brings.
type liveInbox struct {
	inbox
	service *Service
}

// arrival is the destination's end of one control stream.
type arrival struct {
	*move
	hypervisor virt.Hypervisor
	stream     *transfer.Stream
	copy       journal.Copy
	// zones has the guest's ports under OVN. tracking runs while connections are added to them.
	zones    map[string]ovs.Zone
	tracking sync.WaitGroup
}

// Control runs outside any task. Every task that decides the copy's fate revokes its ticket first, and so
// waits for this to end.
func (in liveInbox) Control(ctx context.Context, stream *transfer.Stream) {
	m := in.service.moveOf(in.service.Guests.Guest(in.journal.ServerID))
	c, _ := m.journal.FindCopy(in.copyID)
	if c.Role != journal.Incoming || transfer.Send(stream, answer{}) != nil {
		return
	}
	a := &arrival{move: m, hypervisor: in.service.Guests.Hypervisor, stream: stream, copy: c}
	streams, endStreams := context.WithCancel(ctx)
	defer endStreams()
	err := a.receive(streams)
	if err != nil {
		endStreams()
	}
	a.tracking.Wait()
	if err == nil {
		return
	}
	m.service.Log.WarnContext(ctx, "a live migration to this host broke off", "server", m.guest.ID, "error", err)
	if !a.copy.MayHaveRun {
		_ = transfer.Send(stream, answer{Refusal: fault.From(err)}) // Without it, the source asks again.
		// If this fails, the guest stays paused here until its copy is discarded.
		_ = a.dropGuest(context.WithoutCancel(ctx))
	}
}

// dropGuest ends what an attempt has started. It leaves another copy's guest alone.
func (a *arrival) dropGuest(ctx context.Context) error {
	domain, err := a.guest.Inspect(ctx)
	if err != nil || domain.Copy != a.copy.ID {
		return cmp.Or(err, a.hypervisor.EndMigration(ctx, a.guest.ID))
	}
	return a.hypervisor.StopMigrated(ctx, a.guest.ID)
}

func (a *arrival) receive(ctx context.Context) error {
	offered, err := transfer.Receive[offer](a.stream)
	if err != nil {
		return err
	}
	cookie, err := a.prepare(ctx, offered)
	if err != nil {
		return err
	}
	ticket := a.service.Receiver.AdmitRelays(ctx, func(ctx context.Context, stream string) (net.Conn, error) {
		return a.hypervisor.DialMigration(ctx, a.guest.ID, stream)
	})
	if err := transfer.Send(a.stream, answer{Cookie: cookie, Ticket: ticket}); err != nil {
		return err
	}
	given, err := a.receiveAfterConnections(ctx)
	if err != nil {
		return err
	}
	err = a.hypervisor.FinishMigration(ctx, a.guest.ID, given.Cookie)
	if err != nil || given.Cookie == nil {
		return cmp.Or(err, error(errSourceFailed))
	}
	if err := a.take(ctx, given.Paused); err != nil {
		return err
	}
	if err := transfer.Send(a.stream, answer{Taken: true}); err != nil {
		return err
	}
	if len(a.zones) > 0 {
		_, err := a.receiveAfterConnections(ctx)
		if err := cmp.Or(err, transfer.Send(a.stream, answer{})); err != nil {
			return err
		}
	}
	console, err := transfer.Receive[string](a.stream)
	if err != nil {
		return err
	}
	return errors.Join(a.keepConsole(console), transfer.Send(a.stream, answer{}))
}

var errSourceFailed = fault.New(fault.Conflict, "the source could not send the guest")

func (a *arrival) prepare(ctx context.Context, offered offer) (cookie []byte, err error) {
	if offered.Shared != a.copy.Borrowed || !maps.Equal(offered.Layers, a.copy.Merged) {
		return nil, fmt.Errorf("the source sent the layers %v, but %v have arrived", offered.Layers, a.copy.Merged)
	}
	if err := cmp.Or(a.dropGuest(ctx), a.requireNoGuest(ctx)); err != nil {
		return nil, err
	}
	definition, err := a.guest.DefineIncoming(ctx, a.copy)
	if err != nil {
		return nil, err
	}
	cookie, err = a.hypervisor.PrepareMigration(ctx, definition, offered.MigrationOffer)
	if err == nil {
		err = a.awaitWired(ctx)
	}
	return cookie, cmp.Or(err, a.keepConsole(offered.Console))
}

// keepConsole has nothing to do in a shared directory, where the guest goes on writing to the same log.
func (a *arrival) keepConsole(output string) error {
	if a.copy.Borrowed {
		return nil
	}
	return a.guest.KeepConsole(a.copy, output)
}

// take is the handover. The journal says that this copy is the guest before the guest runs, and that record
// alone decides which host keeps it. It is taken back only if the guest is then seen not to have run.
func (a *arrival) take(ctx context.Context, paused bool) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	err := a.journal.UpdateCopy(&a.copy, func(c *journal.Copy) {
		c.Role, c.MayHaveRun, c.BootID = journal.Active, true, a.service.Guests.BootID
	})
	if err != nil {
		return err
	}
	err = a.hypervisor.Unpause(ctx, a.guest.ID)
	if err == nil && paused {
		return a.hypervisor.Pause(ctx, a.guest.ID)
	} else if err == nil || fault.Is(err, fault.Unavailable) {
		return err
	}
	if domain, _ := a.guest.Inspect(ctx); domain.Paused {
		return cmp.Or(a.journal.UpdateCopy(&a.copy, func(c *journal.Copy) { c.Role, c.MayHaveRun = journal.Sealed, false }),
			error(fault.Hide(fault.Refused, "the destination could not resume the guest", err)))
	}
	return err
}

// requireNoGuest refuses a live migration to a host on which an earlier copy's guest has yet to be cleared
// away.
func (m *move) requireNoGuest(ctx context.Context) error {
	domain, err := m.guest.Inspect(ctx)
	if err == nil && domain.Running {
		return fault.New(fault.Refused, "the host has not yet cleared away an earlier copy of the server")
	}
	return err
}

// closeMigration needs no hypervisor, so it is answered even while libvirtd is down.
func (m *move) closeMigration(_ context.Context, ref wire.CopyRef) (result wire.CloseMigrationResult, err error) {
	c, known := m.guest.RevokeTicket(ref.Copy)
	if known && c.Role == journal.Incoming {
		err = m.journal.UpdateCopy(&c, (*journal.Copy).Seal)
	}
	return wire.CloseMigrationResult{Taken: new(c.MayHaveRun)}, err
}

// finishMigration runs on the destination after a handover, and on the source after a failure.
func (m *move) finishMigration(ctx context.Context, args wire.FinishMigrationArgs) (wire.FinishMigrationResult, error) {
	c, _ := m.guest.RevokeTicket(args.Copy)
	arrived := c.Ticket != ""
	if arrived && !c.MayHaveRun {
		return wire.FinishMigrationResult{}, fault.New(fault.Conflict, "this host has not taken the guest")
	} else if arrived {
		if err := m.endTransfer(c); err != nil {
			return wire.FinishMigrationResult{}, err
		}
	}
	result, err := m.guest.FinishMigration(ctx, args)
	if err != nil || !result.Running || result.Paused {
		return result, err
	}
	if err := m.service.Guests.Hypervisor.Announce(ctx, m.guest.ID); err != nil {
		m.service.Log.WarnContext(ctx, "the guest could not be announced again", "server", m.guest.ID, "error", err)
	}
	return result, nil
}
