package volume

import (
	"context"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/volumes"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
)

// request is one request about a volume or a snapshot, while it is being admitted.
type request struct {
	tx     *gorm.DB
	caller cloud.Caller
	// volume is the locked row that the request names.
	volume *volumedb.Volume
	// onServer is set if the operation's subject is the volume's server. Otherwise started is the operation.
	onServer *admission.Request
	started  operationdb.Operation
}

// finder reads the volume or the snapshot that a request names.
type finder func(*gorm.DB) (volumedb.Volume, error)

func byID(caller cloud.Caller, id string) finder {
	return func(query *gorm.DB) (volumedb.Volume, error) { return volumes.Get(query, caller, id) }
}

func snapshotByID(caller cloud.Caller, id string) finder {
	return func(query *gorm.DB) (volumedb.Volume, error) {
		snapshot, err := volumes.GetSnapshot(query, caller, id)
		return snapshot.AsVolume(), err
	}
}

func isAttached(v *volumedb.Volume) bool { return v.ServerID != "" }

func never(*volumedb.Volume) bool { return false }

var errChanged = fault.New(fault.Conflict, "The volume has just been attached or detached. Ask again.")

// admit locks a volume, after its server if the operation needs that, and calls fn. A request that has been admitted
// before succeeds without that call.
func (s *Service) admit(
	ctx context.Context, r wire.VolumeRequest, find finder, needsServer func(*volumedb.Volume) bool,
	fn func(*request) error,
) error {
	seen, err := find(s.DB.Read(ctx))
	if err != nil || !needsServer(&seen) {
		return s.admitAlone(ctx, r, func(req *request) error {
			if err := req.lock(find); err != nil {
				return err
			} else if needsServer(req.volume) {
				return errChanged
			}
			return fn(req)
		})
	}
	// An administrator may have attached the volume to a server that its owner cannot see.
	asAdmin := r.Caller
	asAdmin.Roles = []string{cloud.RoleAdmin}
	return s.admitOnServer(ctx, wire.ServerRequest{Caller: asAdmin, ServerID: seen.ServerID}, func(req *request) error {
		req.caller = r.Caller
		if err := req.lock(find); err != nil {
			return err
		} else if req.volume.ServerID != seen.ServerID || !needsServer(req.volume) {
			return errChanged
		}
		return fn(req)
	})
}

func (r *request) lock(find finder) error {
	v, err := find(db.Locked(r.tx))
	r.volume = &v
	return err
}

// admitAlone is for an operation whose subject is the volume that the request has the id of.
func (s *Service) admitAlone(ctx context.Context, r wire.VolumeRequest, fn func(*request) error) error {
	var req *request
	repeated := func(query *gorm.DB) (bool, error) {
		return db.Exists[operationdb.Operation](query.Where("subject = ? AND request_id = ?", r.ID, requestid.From(ctx)))
	}
	err := s.DB.Tx(ctx, func(tx *gorm.DB) error {
		req = &request{tx: tx, caller: r.Caller}
		if done, err := repeated(tx); err != nil || done {
			return err
		}
		return fn(req)
	})
	if err != nil {
		// A copy of the request may have been admitted while this one waited for the lock.
		if done, _ := repeated(s.DB.Read(ctx)); done {
			return nil
		}
	} else if req.started.ID != 0 {
		s.Runner.Launch(req.started)
	}
	return err
}

// admitOnServer is for an operation whose subject is a server.
func (s *Service) admitOnServer(ctx context.Context, r wire.ServerRequest, fn func(*request) error) error {
	return s.AdmitInTurn(ctx, r, s.cfg.Bus.ResponseTimeout.Duration/2, func(req *admission.Request) error {
		return fn(&request{tx: req.Tx, caller: r.Caller, onServer: req})
	})
}

// requireServer refuses an operation on an attached volume unless its server is idle, and in a state that allows it.
func (r *request) requireServer(op *operation.Operation) error {
	if r.onServer == nil {
		return nil
	}
	return r.onServer.RequireState(op)
}

// start stores an operation, and has it hold a volume.
func (s *Service) start(
	r *request, w *runner.Workflow[state], op *operation.Operation, v *volumedb.Volume, status cloud.VolumeStatus,
	initial state,
) (err error) {
	initial.ID = v.ID
	switch {
	case r.onServer == nil:
		r.started, err = runner.Start(r.tx, s.Runner, w, operationdb.Operation{
			Subject: v.ID, Action: op.Action, Generation: v.Generation + 1,
			RequestID: requestid.From(r.tx.Statement.Context), UserID: r.caller.UserID, ProjectID: r.caller.ProjectID,
		}, initial)
	case op.Lane == operation.MainLane:
		err = admission.Start(r.onServer, w, op, initial)
	default:
		err = admission.StartInBackground(r.onServer, w, op, initial)
	}
	if err != nil {
		return err
	} else if r.onServer != nil {
		r.started = r.onServer.Operation
	}
	return Hold(r.tx, v, r.started.ID, status)
}
