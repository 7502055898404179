package standby

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"

	"github.com/ferry/ferry/compute/guest"
	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wakeup"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt/space"
)

// keeper keeps one standby, and is the inbox of its ticket.
type keeper struct {
	wire.Standby
	service *Service
	guest   *guest.Guest
	gate    *gate
	stop    func()
	// arrived is signalled when a round has left layers to merge.
	arrived wakeup.Signal
	ready   atomic.Bool
	problem atomic.Pointer[fault.Error]
}

func (s *Service) startKeeper(ctx context.Context, want wire.Standby) *keeper {
	k := &keeper{
		Standby: want, service: s, guest: s.Guests.Guest(want.ServerID), gate: s.gateOf(want.ServerID),
		arrived: wakeup.New(),
	}
	k.stop = s.start(ctx, k.run)
	return k
}

func (k *keeper) copy() (journal.Copy, error) {
	c, _ := k.guest.Journal.FindCopy(k.StandbyRef.Standby)
	if c.Role != journal.Standby {
		return c, fault.New(fault.Conflict, "the standby is gone from its host")
	}
	return c, nil
}

// lost reports whether the standby has to be made again, as after a move that used it up and was then undone.
func (k *keeper) lost() bool {
	ready := k.ready.Load()
	_, err := k.copy()
	return ready && err != nil
}

// run merges apart from the rounds, so that a connection which breaks cannot keep a long merge from ever ending.
func (k *keeper) run(ctx context.Context) {
	s := k.service
	for delay := (backoff.Delay{Min: s.Interval / 50, Max: s.Interval}); k.note(k.gate.run(ctx, k.prepare)) != nil; {
		if delay.Wait(ctx) != nil {
			return
		}
	}
	k.ready.Store(true)
	c, _ := k.copy()
	if err := s.Guests.Store.FetchBase(ctx, wire.NewCopy{Machine: c.Machine, Download: k.Download},
		&tasks.Progress{}); err != nil && ctx.Err() == nil {
		s.Log.InfoContext(ctx, "the base image will come from the guest's host", "server", k.ServerID, "reason", err)
	}
	s.Receiver.Admit(k.Ticket, k)
	defer s.Receiver.Revoke(k.Ticket)
	s.changed.Send()
	for {
		select {
		case <-ctx.Done():
			return
		case <-k.arrived:
		}
		if err := k.note(k.gate.run(ctx, k.merge)); errors.Is(err, errInterrupted) {
			k.arrived.Send()
		}
	}
}

// note keeps a failure for the next report, and returns it.
func (k *keeper) note(err error) error {
	if errors.Is(err, errInterrupted) || errors.Is(err, context.Canceled) {
		return err
	}
	if before := k.problem.Swap(fault.From(err)); (before == nil) != (err == nil) {
		k.service.changed.Send()
	}
	return err
}

func (k *keeper) prepare(ctx context.Context) error {
	g, id := k.guest, k.StandbyRef.Standby
	c, known := g.Journal.FindCopy(id)
	switch {
	case !known:
		c = journal.Copy{ID: id, Role: journal.Standby, Dir: g.ID + "." + id, Machine: vm.Machine{Base: k.Base}}
		if len(g.Journal.OthersInDir(c)) > 0 {
			return fault.New(fault.Conflict, "the standby has become the guest")
		}
		if _, err := g.Journal.AddCopy(c); err != nil {
			return err
		}
	case c.Role == journal.Standby:
	case !k.Swapped || c.Role != journal.Sealed || !c.Complete() || c.Borrowed:
		return fault.New(fault.Refused, "the copy on the host cannot become a standby")
	default:
		return k.swap(ctx, c)
	}
	return errors.Join(os.MkdirAll(g.Files.Dir(c).Path, 0o711), durable.Sync(k.service.Guests.Store.Instances))
}

// swap makes a standby of the copy that the guest has left. The checkpoint with which it left has gone with it.
func (k *keeper) swap(ctx context.Context, c journal.Copy) error {
	if err := k.guest.Undefine(ctx, c); err != nil {
		return err
	}
	point := journal.Point{At: k.At}
	if !k.At.IsZero() {
		point.Checkpoint = c.Point.Checkpoint
	}
	k.arrived.Send()
	return k.guest.Journal.UpdateCopy(&c, func(c *journal.Copy) {
		*c = journal.Copy{
			ID: c.ID, Role: journal.Standby, Dir: c.Dir, Machine: c.Machine, Tops: c.Tops, Snapshots: c.Snapshots,
			Adopted: c.Adopted, Point: point,
		}
	})
}

func (k *keeper) merge(ctx context.Context) error {
	c, _ := k.copy()
	if c.Role != journal.Standby || len(k.guest.Journal.OthersInDir(c)) > 0 {
		return nil // The layers belong to another copy now.
	}
	return k.guest.MergeLayers(ctx, c.ID)
}

// Expect implements transfer.Inbox.
func (k *keeper) Expect(ctx context.Context, name string, size, _ int64) (string, error) {
	c, err := k.copy()
	if err != nil || name != baseName || size != c.Machine.Base.Size {
		return "", cmp.Or(err, fmt.Errorf("a file %q of %d bytes was not expected", name, size))
	}
	path := k.guest.Files.IncomingBase(c)
	return path, k.service.Guests.Store.Reserve(ctx, path, max(size-space.Used(path), 0))
}

// Accept implements transfer.Inbox.
func (k *keeper) Accept(ctx context.Context, _, path string) error {
	return errors.Join(k.service.Guests.Store.Bases.Install(ctx, k.Base, path), space.Release(path))
}

// drop deletes a standby, or the sealed copy that was to become one.
func (s *Service) drop(ctx context.Context, ref wire.StandbyRef) {
	g := s.Guests.Guest(ref.ServerID)
	err := s.gateOf(ref.ServerID).run(ctx, func(ctx context.Context) error {
		c, _ := g.Journal.FindCopy(ref.Standby)
		arriving := func(other journal.Copy) bool { return other.Role == journal.Incoming }
		if c.Role != journal.Standby && c.Role != journal.Sealed {
			return nil
		} else if slices.ContainsFunc(g.Journal.OthersInDir(c), arriving) {
			return errInUse
		}
		return g.Discard(ctx, wire.DiscardArgs{CopyRef: wire.CopyRef{Copy: c.ID}})
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.drops[ref] = true
		s.changed.Send()
		return
	}
	delete(s.drops, ref) // The next plan lists it again.
	if !fault.Is(err, fault.Conflict) && ctx.Err() == nil {
		s.Log.WarnContext(ctx, "a standby cannot be deleted yet", "server", ref.ServerID, "error", err)
	}
}
