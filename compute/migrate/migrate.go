// Package migrate carries out both ends of a move, and the takeover of a dead host's disks. Not for import by
// other programs.
package migrate

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"github.com/ferry/ferry/compute/disks"
	"github.com/ferry/ferry/compute/guest"
	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/compute/standby"
	"github.com/ferry/ferry/compute/tasks"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt/ovs"
	"github.com/ferry/ferry/virt/transfer"
)

// Service is one host's part in moves.
type Service struct {
	Guests   *guest.Host
	Standbys *standby.Service
	Store    *disks.Store
	Sender   *transfer.Sender
	Receiver *transfer.Server
	// Address is where other agents reach the Receiver.
	Address string
	// Precopy is the setting transfer.precopy.
	Precopy bool
	Live    config.LiveMigration
	// Switch is the zero value on a simulated host.
	Switch ovs.Switch
	Log    *slog.Logger

	// progress maps each server that is migrating live to its latest wire.MigrationProgress.
	progress sync.Map
}

// move is one task of a move.
type move struct {
	service *Service
	guest   *guest.Guest
	files   disks.Files
	journal *journal.Entry
}

func (s *Service) moveOf(g *guest.Guest) *move { return &move{s, g, g.Files, g.Journal} }

// Handlers lists the tasks that this package carries out.
func (s *Service) Handlers() []tasks.Handler {
	open := func(task tasks.Task) *move { return s.moveOf(s.Guests.ForTask(task)) }
	finishResize := func(g *guest.Guest, ctx context.Context, args wire.FinishResizeArgs) error {
		return s.moveOf(g).finishResize(ctx, args)
	}
	inherit := func(g *guest.Guest, ctx context.Context, args wire.InheritArgs) error {
		return s.moveOf(g).inherit(ctx, args)
	}
	return []tasks.Handler{
		tasks.Method(wire.CheckCopy, open, (*move).checkCopy, "the server's disk did not pass its check"),
		tasks.Method(wire.PrepResize, open, (*move).prepResize, "the destination could not get ready"),
		tasks.Method(wire.PrepReturn, open, (*move).prepReturn, "the old host could not get ready"),
		tasks.Method(wire.SendBase, open, (*move).sendBase, "the base image could not be sent"),
		tasks.Method(wire.Precopy, open, (*move).precopy, "the disk could not be copied"),
		tasks.Method(wire.ResizeInstance, open, (*move).resizeInstance, "the server could not leave its host"),
		guest.Activation(wire.FinishResize, s.Guests, finishResize, "the destination could not start the guest"),
		tasks.Method(wire.LivePrecopy, open, (*move).livePrecopy, "the disk could not be copied"),
		tasks.Method(wire.LiveMigrate, open, (*move).liveMigrate, "the running guest could not be sent"),
		tasks.Method(wire.AbortMigration, open, (*move).abortMigration, "the migration could not be aborted"),
		tasks.Method(wire.CloseMigration, open, (*move).closeMigration, "the migration could not be closed"),
		tasks.Method(wire.FinishMigration, open, (*move).finishMigration, "the host could not resume the guest").
			WaitsOutOutage(),
		guest.Activation(wire.Inherit, s.Guests, inherit, "the host could not take the disks over"),
		tasks.Method(wire.ExpectBase, open, (*move).expectBase, "the host could not get ready for the base image"),
		tasks.Method(wire.DonateBase, open, (*move).donateBase, "the base image could not be sent"),
	}
}

// ReopenTickets admits the transfers that were under way when the agent last stopped.
func (s *Service) ReopenTickets() {
	for serverID, c := range s.Guests.Journal.Copies() {
		s.moveOf(s.Guests.Guest(serverID)).openTicket(c)
	}
}

// MeasureCopy estimates what moving a copy would cost.
func (s *Service) MeasureCopy(_ context.Context, query wire.CopyQuery) (measure wire.MoveEstimate, err error) {
	g := s.Guests.Guest(query.ServerID)
	c, known := g.Journal.FindCopy(query.Copy)
	if !known {
		return measure, fault.New(fault.Conflict, "the server is not on its host")
	}
	bytes, err := g.Files.Allocated(c)
	measure = wire.MoveEstimate{
		Dir: c.Dir, Bytes: bytes, BytesOff: bytes, Rate: s.Sender.Rate(), Start: s.Guests.StartTime(),
	}
	if s.Precopy {
		measure.BytesOff = min(bytes, smallRemainder)
	}
	return measure, err
}

// FindFiles guesses whether this host has a directory and a base image, from their names alone. A real move
// checks a nonce and the base's digest instead.
func (s *Service) FindFiles(_ context.Context, query wire.FileQuery) (wire.FilesFound, error) {
	_, dirErr := os.Stat(filepath.Join(s.Store.Instances, query.Dir))
	_, baseErr := os.Stat(s.Store.Bases.File(query.Base).Path)
	return wire.FilesFound{Dir: dirErr == nil, Base: baseErr == nil || query.Base.SHA256 == ""}, nil
}
