package shelve

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/cleanup"
	"github.com/ferry/ferry/conductor/move/endpoint"
	"github.com/ferry/ferry/conductor/volume"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
)

// timerCaller is the caller that the history shows for an offload that was due.
var timerCaller = cloud.Caller{UserID: "conductor.shelved_offload_time", Roles: []string{cloud.RoleAdmin}}

// Offload frees a shelved server's host.
func (s *Service) Offload(ctx context.Context, request wire.ServerRequest) error {
	return s.Admit(ctx, request, s.admitOffload)
}

func (s *Service) admitOffload(req *admission.Request) error {
	if err := req.Require(operation.Offload); err != nil {
		return err
	}
	shelf, err := serverdb.ShelfOf(req.Tx, req.Server.ID)
	if err == nil {
		_, err = disksOf(req.Tx, shelf)
	}
	if err != nil {
		return err
	}
	local, err := localVolumes(req)
	if err != nil {
		return err
	} else if len(local) == 0 {
		return errors.Join(s.offload(req.Tx, &req.Server, req.NewOperation()), req.Record(operation.Offload.Action))
	}
	if _, err := req.RequireHost(operation.OffloadWithVolumes); err != nil {
		return err
	}
	state := offloadState{At: endpoint.Endpoint{Host: req.Server.Host, Copy: req.Server.Copy}, Volumes: idsOf(local)}
	if err := admission.Start(req, s.takeOut, operation.OffloadWithVolumes, state); err != nil {
		return err
	}
	return volume.HoldAll(req.Tx, local, req.Operation.ID)
}

// offload takes the server off its host, whose copy a cleanup then deletes. A copy that has run since it was shelved,
// as after a restore of the database, is quarantined instead.
func (s *Service) offload(tx *gorm.DB, server *serverdb.Server, origin operationdb.Operation) error {
	at := endpoint.Endpoint{Host: server.Host, Copy: server.Copy}
	server.Host, server.Copy, server.VMState = "", "", cloud.ShelvedOffloaded
	return errors.Join(db.Update(tx, server, "host", "copy", "vm_state"), s.leaveHost(tx, origin, at))
}

func (s *Service) leaveHost(tx *gorm.DB, origin operationdb.Operation, at endpoint.Endpoint) error {
	retire := wire.RetireArgs{DiscardArgs: at.DiscardArgs(), Keep: wire.KeepIfItRan}
	return errors.Join(ledger.Release(tx, origin.Subject, at.Host),
		s.cleanup.Schedule(tx, origin, cleanup.Task{Host: at.Host, RetireArgs: retire}))
}

// RunOffloads offloads the servers that have been shelved for conductor.shelved_offload_time, until ctx ends.
func (s *Service) RunOffloads(ctx context.Context, log *slog.Logger) {
	wait := s.cfg.Conductor.ShelvedOffloadTime.Duration
	for wait >= 0 && backoff.Sleep(ctx, min(max(cmp.Or(wait/10, time.Hour), 100*time.Millisecond), time.Minute)) == nil {
		due, err := db.All[serverdb.Server](s.DB.Read(ctx).Select("id", "generation").
			Where("id IN (SELECT server_id FROM shelves WHERE shelved_at < ?)", db.Now().Add(-wait)).
			Where("vm_state = ? AND operation_id = 0", cloud.Shelved))
		for _, seen := range due {
			request := wire.ServerRequest{Caller: timerCaller, ServerID: seen.ID}
			failure := s.Admit(requestid.With(ctx, requestid.New()), request, func(req *admission.Request) error {
				if req.Server.Generation != seen.Generation || req.Server.VMState != cloud.Shelved {
					return nil
				}
				return s.admitOffload(req)
			})
			err = errors.Join(err, failure)
		}
		if err != nil && ctx.Err() == nil {
			log.Warn("cannot offload the shelved servers that are due", "error", err)
		}
	}
}
