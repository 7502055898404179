package volume

import (
	"cmp"
	"context"
	"encoding/json"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/catalog/volumes"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/snapshotdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// retypeState is what a retype adds to the state of its operation.
type retypeState struct {
	From typeRef `json:"from"`
	To   typeRef `json:"to"`
	// Switching means that only the server's host knows which place its guest writes to. The volume's row names the
	// one in Ceph meanwhile, whichever way it goes, since that is the one which outlives the host.
	Switching bool `json:"switching,omitempty"`
}

type typeRef struct {
	ID      string        `json:"id"`
	Backend cloud.Backend `json:"backend"`
}

func (r retypeState) intoCeph() bool { return r.To.Backend == cloud.RBDBackend }

// Retype admits a change of a volume's type. Within one backend that is only a label, and is done when this returns.
func (s *Service) Retype(ctx context.Context, r wire.RetypeRequest) error {
	return s.admit(ctx, r.VolumeRequest, byID(r.Caller, r.ID), isAttached, func(req *request) error {
		tx, v := req.tx, req.volume
		to, err := volumes.TypeForVolume(db.Locked(tx), r.Caller, r.Type)
		err = cmp.Or(err, RequireIdle(tx, v, "retype"),
			RequireStatus(v, "retype", cloud.VolumeAvailable, cloud.VolumeInUse))
		if err != nil {
			return err
		} else if to.ID == v.TypeID {
			return refuse(fault.Invalid, v, "retype", "it has the type %s already", to.Name)
		} else if err := quotas.AdmitRetype(tx, v.ProjectID, to.ID, v.SizeGiB); err != nil {
			return err
		} else if to.Backend == v.Backend {
			v.TypeID = to.ID
			return volumedb.Update(tx, v, "type_id")
		}
		if err := cmp.Or(requireMayMove(tx, v, r), req.requireServer(operation.RetypeVolume)); err != nil {
			return err
		}
		at := state{Retype: retypeState{From: typeRef{v.TypeID, v.Backend}, To: typeRef{to.ID, to.Backend}}}
		if req.onServer != nil && req.onServer.Server.Host != "" {
			err = s.planRetypeInServer(req, &at)
		} else {
			err = s.planRetype(tx, v, &at)
		}
		if err != nil {
			return err
		}
		return s.start(req, s.retype, operation.RetypeVolume, v, cloud.VolumeRetyping, at)
	})
}

func requireMayMove(tx *gorm.DB, v *volumedb.Volume, r wire.RetypeRequest) error {
	const verb = "retype"
	hasSnapshots, err := db.Exists[volumedb.Snapshot](tx.Where("volume_id = ?", v.ID))
	switch {
	case err != nil:
		return err
	case !r.MayMove:
		return refuse(fault.Invalid, v, verb,
			"the new type has another backend, which needs the migration policy on-demand")
	case hasSnapshots:
		return refuse(fault.Invalid, v, verb, "it has snapshots, which cannot move to another backend")
	case v.ServerID != "" && v.AttachedAt == nil:
		return refuse(fault.Invalid, v, verb, "it is reserved for instance %s", v.ServerID)
	case v.ServerID != "" && v.ReadOnly:
		return refuse(fault.Invalid, v, verb, "it is attached read-only, which only a volume in Ceph can be")
	}
	return nil
}

// planRetype chooses the host that copies a volume which no server's copy has.
func (s *Service) planRetype(tx *gorm.DB, v *volumedb.Volume, at *state) (err error) {
	switch {
	case v.IsLocal():
		at.Host, err = v.Host, RequireHost(tx, v, "retype", v.Host, cloud.RBDBackend)
	case v.ZoneRequested:
		at.Host, err = s.claimBest(tx, v, v.Zone, needs(cloud.RBDBackend))
	default:
		at.Host, err = s.claimBest(tx, v, "", needs(cloud.RBDBackend))
	}
	if err != nil {
		return err
	}
	return s.PlanCopy(tx, v, at.Retype.To.Backend, at.Host)
}

func (s *Service) planRetypeInServer(req *request, at *state) error {
	tx, v, server := req.tx, req.volume, &req.onServer.Server
	at.Host, at.Copy, at.Disk = server.Host, server.Copy, DiskOf(v)
	host, err := req.onServer.RequireHost(operation.RetypeVolume)
	if err := cmp.Or(err, requireAble(&host, v, "retype", cloud.RBDBackend)); err != nil {
		return err
	} else if !at.Retype.intoCeph() {
		return s.TakeRoom(tx, v, server.Host)
	}
	snapshots, err := snapshotdb.Of(tx, server.ID)
	for _, snapshot := range snapshots {
		if !snapshot.CreatedAt.Before(*v.AttachedAt) {
			return refuse(fault.Invalid, v, "retype", "the snapshot %s of instance %s holds it", snapshot.Name, server.ID)
		}
	}
	return cmp.Or(err, s.PlanCopy(tx, v, cloud.RBDBackend, server.Host))
}

func (s *Service) retypeWorkflow() *runner.Workflow[state] {
	inServer := func(at *state) bool { return at.Copy != "" }
	alone := func(at *state) bool { return at.Copy == "" }
	return &runner.Workflow[state]{
		Kind: operation.RetypeVolume.Kind,
		Steps: []runner.Step[state]{
			{
				Name: operation.StepCreateVolume, Host: (*state).host, Skip: inServer, Do: s.copyAcross,
				End: withRows(s.recordRetyped),
			},
			{Name: operation.StepMirrorVolume, Host: (*state).host, Skip: alone, Do: s.mirror, Undo: s.endRetype},
			{
				Name: operation.StepSwitchVolume, Host: (*state).host, Skip: alone, UndoOnlyIf: agents.Reported,
				Begin: withRows(s.beginSwitch), Do: s.switchOver, End: withRows(s.endSwitch),
				Undo: func(ctx context.Context, r *run) error { return r.Update(ctx, withRows(s.undoSwitch)) },
			},
			{Name: operation.StepEndRetype, Host: (*state).host, Skip: alone, Irreversible: true, Do: s.endRetype},
		},
		Done:   done(s.release),
		Undone: undone(s.release),
	}
}

func (s *Service) copyAcross(ctx context.Context, run *run) error {
	v, err := volumedb.Find(s.DB.Read(ctx), run.State.ID)
	if err == nil {
		args := wire.CreateVolumeArgs{
			SizedVolume: wire.SizedVolume{Volume: NextRef(&v), Bytes: v.Bytes()}, Source: RefOf(&v),
		}
		_, err = agents.RunTask(ctx, s.agents, Step(run, &v), v.Next.Host, wire.CreateVolume, args, agents.UntilSilent())
	}
	return err
}

// recordRetyped makes the planned copy the volume's data. A cleanup then deletes the old data, unless that lies among
// a server's files.
func (s *Service) recordRetyped(tx *gorm.DB, run *run, server *serverdb.Server, v *volumedb.Volume) error {
	old := v.Location
	err := s.UseNext(tx, v)
	if err == nil && !old.IsLocal() {
		err = s.Drop(tx, v, old)
	}
	return cmp.Or(err, storeType(tx, server, v, run.State.Retype.To))
}

// storeType writes a volume's type and place wherever they count. server may be nil.
func storeType(tx *gorm.DB, server *serverdb.Server, v *volumedb.Volume, to typeRef) error {
	// The type may have been deleted while no volume had it.
	exists, err := db.Exists[volumedb.Type](db.Locked(tx).Where("id = ?", to.ID))
	if v.TypeID = to.ID; !exists && v.IsLocal() {
		v.TypeID = volumedb.LocalTypeID
	} else if !exists {
		v.TypeID = volumedb.RBDTypeID
	}
	err = cmp.Or(err, volumedb.Update(tx, v, "type_id", "backend", "host", "copy", "image"))
	if err != nil || server == nil {
		return err
	}
	return cmp.Or(serverdb.PutVolumeDisk(tx, server, DiskOf(v)), Charge(tx, server))
}

func (s *Service) mirror(ctx context.Context, run *run) error {
	at := &run.State
	v, err := volumedb.Find(s.DB.Read(ctx), at.ID)
	if err == nil {
		to := vm.Volume{ID: v.ID, Backend: at.Retype.To.Backend, Image: v.Next.Image}
		_, err = agents.RunTask(ctx, s.agents, run, at.Host, wire.MirrorVolume,
			wire.MirrorVolumeArgs{DiskRef: at.diskRef(at.Disk.Name), To: to}, agents.WaitForever())
	}
	return err
}

func (s *Service) switchOver(ctx context.Context, run *run) error {
	at := &run.State
	_, err := agents.RunTask(ctx, s.agents, run, at.Host,
		wire.SwitchVolume, at.diskRef(at.Disk.Name), agents.WaitForever())
	return err
}

func (s *Service) endRetype(ctx context.Context, run *run) error {
	at := &run.State
	_, err := agents.RunTask(ctx, s.agents, run, at.Host, wire.EndRetype, at.diskRef(at.Disk.Name), agents.WaitForever())
	return err
}

func (s *Service) beginSwitch(tx *gorm.DB, run *run, server *serverdb.Server, v *volumedb.Volume) error {
	run.State.Retype.Switching = true
	if !v.IsLocal() {
		return nil
	}
	// The files keep their room on the host until the volume is released.
	return cmp.Or(s.recordRetyped(tx, run, server, v), ledger.Set(tx, claimOf(v, run.State.Host)))
}

func (s *Service) endSwitch(tx *gorm.DB, run *run, server *serverdb.Server, v *volumedb.Volume) error {
	retype, old := &run.State.Retype, v.Location
	retype.Switching = false
	if retype.intoCeph() {
		return nil
	}
	return cmp.Or(s.recordInServer(tx, server, v, retype.To), s.Drop(tx, v, old))
}

func (s *Service) undoSwitch(tx *gorm.DB, run *run, server *serverdb.Server, v *volumedb.Volume) error {
	retype, unused := &run.State.Retype, v.Location
	retype.Switching = false
	if !retype.intoCeph() || v.IsLocal() {
		return nil
	}
	unused.Host = run.State.Host
	return cmp.Or(s.recordInServer(tx, server, v, retype.From), s.setNext(tx, v, unused))
}

// recordInServer records that a volume lies among its server's files, and so is a part of that server's claim.
func (s *Service) recordInServer(tx *gorm.DB, server *serverdb.Server, v *volumedb.Volume, as typeRef) error {
	v.Location = volumedb.Location{Backend: cloud.LocalBackend}
	return cmp.Or(dropOtherClaims(tx, v), storeType(tx, server, v, as))
}

func isSwitching(tx *gorm.DB, operationID int64) (bool, error) {
	op, err := db.One[operationdb.Operation](tx.Select("data").Where("id = ?", operationID), db.ErrNoRow)
	if err != nil {
		return false, err
	}
	var at state
	err = json.Unmarshal([]byte(op.Data), &at)
	return at.Retype.Switching, err
}

var errLostInSwitch = fault.New(fault.WrittenOff,
	"its retype was cut short in the switch, so it may lack the guest's last writes. Those are on the old host")

// interruptRetype keeps a request from ending a retype during its switch, since a deletion of the server might take
// the only whole data along.
func interruptRetype(tx *gorm.DB, operationID int64, v *volumedb.Volume, cause *fault.Error) error {
	if switching, err := isSwitching(tx, operationID); err != nil || !switching {
		return err
	} else if cause.Kind == fault.Cancelled {
		return fault.New(fault.Conflict, "The instance is being switched to a new copy of volume %s. Ask again in a "+
			"moment. If its host is dead, evacuate it first.", v.ID)
	}
	return letGo(tx, v, cloud.VolumeError, errLostInSwitch)
}

// EndRetypeForEvacuation leaves a volume where its row says, and warns its owner if that may be behind.
func (s *Service) EndRetypeForEvacuation(req *admission.Request, op operationdb.Operation) error {
	cause := fault.New(fault.Cancelled, "the server was evacuated")
	switching, err := isSwitching(req.Tx, op.ID)
	if switching {
		cause = errLostInSwitch
	}
	held, heldErr := db.All[volumedb.Volume](db.Locked(req.Tx).Where("operation_id = ?", op.ID))
	for i := range held {
		err = cmp.Or(err, s.Release(req.Tx, &held[i], cause))
	}
	return cmp.Or(err, heldErr)
}
