package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/layers"
	"github.com/ferry/ferry/virt/transfer"
)

// doubtTimeout is how long the source tries to reach the destination while the guest may be paused. After
// that the conductor asks the destination, which needs no link between the two.
const doubtTimeout = 2 * time.Second

var errNotRunning = fault.New(fault.Conflict, "the guest is not running")

// livePrecopy takes one snapshot, and sends all that lies below it. QEMU's mirror then sends the new top
// layers straight into the destination's overlays, so nothing is left to merge there.
func (m *move) livePrecopy(ctx context.Context, args wire.LiveArgs) (wire.SendResult, error) {
	c, running, err := m.guest.Load(ctx, args.Copy)
	if err != nil || !running {
		return wire.SendResult{}, cmp.Or(err, error(errNotRunning))
	}
	err = m.service.Guests.Hypervisor.CheckMigration(ctx, m.guest.ID)
	if err != nil || args.Shared {
		return wire.SendResult{}, err
	}
	if err := m.guest.SnapshotDisks(ctx, c); err != nil {
		return wire.SendResult{}, err
	}
	c, _, err = m.guest.Load(ctx, args.Copy)
	if err != nil {
		return wire.SendResult{}, err
	}
	// The UEFI variables and the TPM's state travel with the memory, but the destination needs their files.
	u := m.uploadTo(args.Peer)
	err = u.sendLayers(ctx, c, false)
	if err == nil {
		err = u.send(ctx, u.auxFiles(c, true))
	}
	return u.sent, err
}

// departure is the source's end of one attempt at a live migration.
type departure struct {
	*move
	wire.LiveArgs
	hypervisor virt.Hypervisor
	control    *transfer.Stream
	copy       journal.Copy
	result     wire.LiveMigrateResult
	// inDoubt is true from the moment that the destination may get the handover until it has refused it.
	inDoubt bool
}

// liveMigrate keeps the copy sealed for as long as the destination could take the guest. The seal is lifted
// only on proof that it has not: this attempt never offered the handover, or the destination says so itself.
func (m *move) liveMigrate(ctx context.Context, args wire.LiveArgs) (wire.LiveMigrateResult, error) {
	d := &departure{move: m, LiveArgs: args, hypervisor: m.service.Guests.Hypervisor}
	// A cancel ends the streams only until the handover. After that it is better to hear how that has ended.
	streams, endStreams := context.WithCancelCause(context.WithoutCancel(ctx))
	defer endStreams(nil)
	keepStreams := context.AfterFunc(ctx, func() { endStreams(ctx.Err()) })
	defer keepStreams()
	if err := d.connect(streams); err != nil {
		return d.result, err
	}
	err := d.keepGuest(ctx)
	if err == nil {
		err = d.send(streams, endStreams, keepStreams)
	}
	endStreams(nil)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), m.service.Live.StallTimeout.Duration)
	defer cancel()
	// If either call fails, the conductor's next task for this host does the same again.
	var endErr error
	if err == nil {
		endErr = d.hypervisor.StopMigrated(ctx, m.guest.ID)
	} else if !d.inDoubt {
		endErr = d.keepGuest(ctx)
	}
	if endErr != nil {
		m.service.Log.WarnContext(ctx, "a live migration has not been wound up yet", "server", m.guest.ID, "error", endErr)
	}
	return d.result, err
}

// connect opens the control stream. Once that has succeeded, no earlier attempt has handed the guest over.
func (d *departure) connect(ctx context.Context) (err error) {
	d.copy, err = d.journal.RequireCopy(d.Copy)
	if err != nil {
		return err
	}
	timeout := d.service.Live.StallTimeout.Duration
	if d.copy.Role != journal.Active {
		timeout = doubtTimeout
	}
	deadline, delay := time.Now().Add(timeout), backoff.Delay{Min: 20 * time.Millisecond, Max: 500 * time.Millisecond}
	for {
		d.control, err = d.service.Sender.OpenControl(ctx, d.Peer, timeout)
		_, refused := errors.AsType[*transfer.RefusedError](err)
		if err == nil {
			d.control.SetDeadline(time.Now().Add(timeout))
			_, err = transfer.Receive[answer](d.control)
			refused = errors.Is(err, io.EOF)
		}
		if err == nil {
			return nil
		} else if refused || time.Now().After(deadline) || delay.Wait(ctx) != nil {
			return fault.Hide(fault.Refused, "the source lost touch with the destination", err)
		}
	}
}

// keepGuest lifts the seal, and lets a guest run on that an attempt has paused. The caller has the proof.
func (d *departure) keepGuest(ctx context.Context) error {
	if !d.copy.Live {
		return nil
	}
	if err := d.journal.UpdateCopy(&d.copy, func(c *journal.Copy) { c.Role = journal.Active }); err != nil {
		return err
	}
	// A guest whose QEMU has died is left to the conductor's undo, which restarts it and says so.
	_, running, err := d.guest.Load(ctx, d.Copy)
	if err != nil || !running {
		return cmp.Or(err, error(errNotRunning))
	}
	_, err = d.guest.FinishMigration(ctx, wire.FinishMigrationArgs{CopyRef: d.CopyRef, Paused: d.Paused})
	return err
}

func (d *departure) send(ctx context.Context, abort context.CancelCauseFunc, keepStreams func() bool) error {
	prepared, err := d.offer(ctx)
	if err != nil {
		return err
	}
	connections, err := d.sendConnections(ctx)
	if err != nil {
		return err
	}
	run := d.newTransmission(prepared.Ticket)
	defer func() {
		abort(nil)
		d.result.Bytes = run.wait()
	}()
	stopFollowing := connections.follow(ctx)
	sent, err := run.perform(ctx, abort, prepared.Cookie)
	stopFollowing()
	if err != nil {
		return d.explain(ctx, err)
	}
	if !keepStreams() || ctx.Err() != nil {
		return context.Canceled
	}
	d.inDoubt = true
	taken, err := exchange(d, handover{Cookie: sent.Cookie, Paused: d.Paused}, d.service.Live.StallTimeout.Duration)
	if err != nil || !taken.Taken {
		d.inDoubt = taken.Refusal == nil
		return cmp.Or(err, errors.New("the destination neither took nor refused the guest"))
	}
	d.guest.Progress.Total.Store(run.sent.Load())
	d.guest.Progress.Done.Store(run.sent.Load())
	if !sent.PausedAt.IsZero() {
		d.result.Pause = time.Since(sent.PausedAt)
	}
	connections.finish(ctx)
	// The guest has arrived, so a failure only costs the last lines of its log.
	console, _ := d.guest.ConsoleOf(d.copy)
	_, _ = exchange(d, console, doubtTimeout)
	return nil
}

// offer seals the copy, and has the destination start a QEMU that waits for the guest.
func (d *departure) offer(ctx context.Context) (prepared answer, err error) {
	c, running, err := d.guest.Load(ctx, d.Copy)
	if err != nil || !running {
		return prepared, cmp.Or(err, error(errNotRunning))
	}
	// The pre-copy may have taken hours, in which somebody could have edited the domain.
	segments, err := segmentsFor(d.files, c, d.Peer)
	if err := cmp.Or(err, d.guest.RequireUnchanged(ctx, c)); err != nil {
		return prepared, err
	}
	message := offer{Layers: map[string]int{}}
	options := virt.MigrationOptions{
		Mirror:      []string{d.files.AuxFile(c, layers.Swap)},
		Shared:      d.Shared,
		PauseBudget: d.service.Live.PauseBudget.Duration,
	}
	for _, s := range segments {
		if !d.Shared {
			message.Layers[s.key()] = s.ready(false)
		}
		if !d.Shared && s.disk != "" {
			options.Mirror = append(options.Mirror, d.files.Dir(c).Join(c.Tops[s.disk]))
		}
	}
	message.Console, _ = d.guest.ConsoleOf(c) // A log that cannot be read is no reason to stay.
	err = d.journal.UpdateCopy(&d.copy, func(c *journal.Copy) { c.Role, c.Live = journal.Sealed, true })
	if err != nil {
		return prepared, err
	}
	message.MigrationOffer, err = d.hypervisor.BeginMigration(ctx, d.guest.ID, options)
	if err != nil {
		return prepared, err
	}
	d.result.WholeMemory = message.MustPause
	return exchange(d, message, prepareTimeout)
}

// prepareTimeout allows for a QEMU that is slow to start, and for a bridge that is slow to forward.
const prepareTimeout = 5 * time.Minute

// exchange sends a message and waits for its answer. A broken stream is fault.Unavailable, so that the task
// is tried again.
func exchange[Message any](d *departure, message Message, timeout time.Duration) (reply answer, err error) {
	d.control.SetDeadline(time.Now().Add(timeout))
	err = transfer.Send(d.control, message)
	if err == nil {
		reply, err = transfer.Receive[answer](d.control)
	}
	if err != nil {
		return answer{}, linkError(err)
	} else if reply.Refusal == nil {
		return reply, nil
	}
	refusal, _ := wire.DecodeFailure(reply.Refusal)
	if refusal.Kind == fault.Internal {
		refusal = fault.Hide(fault.Refused, "the destination could not take the guest", refusal)
	}
	return reply, refusal
}

func linkError(cause error) error {
	return fault.Hide(fault.Unavailable, "the link between the hosts broke", cause)
}

// explain finds the cause of a migration that failed. If the destination's QEMU has given up, the source's
// sees only a broken pipe.
func (d *departure) explain(ctx context.Context, failure error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	} else if fault.Is(failure, fault.Unavailable) {
		return failure
	}
	_, err := exchange(d, handover{}, d.service.Live.StallTimeout.Duration)
	if err == nil || fault.Is(err, errSourceFailed.Kind) {
		return failure
	}
	return fmt.Errorf("%w; on the source: %w", err, failure)
}

// abortMigration runs once liveMigrate has ended or been interrupted.
func (m *move) abortMigration(_ context.Context, ref wire.CopyRef) (wire.AbortMigrationResult, error) {
	c, err := m.journal.RequireCopy(ref.Copy)
	return wire.AbortMigrationResult{Kept: c.Role == journal.Active}, err
}
