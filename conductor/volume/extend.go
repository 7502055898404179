package volume

import (
	"cmp"
	"context"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// Extend admits the growth of a volume. The new size is stored at once, so that the quota and the ledger count it.
func (s *Service) Extend(ctx context.Context, r wire.ExtendRequest) error {
	return s.admit(ctx, r.VolumeRequest, byID(r.Caller, r.ID), isAttached, func(req *request) error {
		tx, v := req.tx, req.volume
		if err := cmp.Or(requireExtendable(tx, v, r), req.requireServer(operation.ExtendVolume)); err != nil {
			return err
		}
		var server *serverdb.Server
		if req.onServer != nil {
			server = &req.onServer.Server
		}
		initial, err := whereToGrow(tx, server, v)
		if err := cmp.Or(err, quotas.AdmitVolumeGrowth(tx, v.ProjectID, v.TypeID, v.SizeGiB, r.SizeGiB)); err != nil {
			return err
		}
		initial.OldGiB, v.SizeGiB = v.SizeGiB, r.SizeGiB
		if v.InServer() {
			claim := guestClaim(server)
			claim.Holds.DiskGiB += v.SizeGiB - initial.OldGiB
			err = s.requireRoom(tx, v, claim)
		} else if v.IsLocal() {
			err = s.requireRoom(tx, v, claimOf(v, v.Host))
		}
		if err != nil {
			return err
		}
		return cmp.Or(storeSize(tx, server, v),
			s.start(req, s.extend, operation.ExtendVolume, v, cloud.VolumeExtending, initial))
	})
}

func requireExtendable(tx *gorm.DB, v *volumedb.Volume, r wire.ExtendRequest) error {
	const verb = "extend"
	err := cmp.Or(RequireIdle(tx, v, verb),
		RequireStatus(v, verb, cloud.VolumeAvailable, cloud.VolumeInUse, cloud.VolumeErrorExtending))
	switch {
	case err != nil:
		return err
	case v.ServerID != "" && !r.Attached:
		return refuse(fault.Invalid, v, verb, "it is attached, which needs microversion 3.42")
	case r.SizeGiB > cloud.MaxVolumeGiB:
		return refuse(fault.Invalid, v, verb, "no volume may have more than %d GiB", cloud.MaxVolumeGiB)
	// The same size again is the way out of a failure.
	case r.SizeGiB < v.SizeGiB, r.SizeGiB == v.SizeGiB && v.Status != cloud.VolumeErrorExtending:
		return refuse(fault.Invalid, v, verb, "the new size must be greater than its %d GiB, and %d is not",
			v.SizeGiB, r.SizeGiB)
	}
	return nil
}

// whereToGrow chooses the server's copy if that has the disk, since its guest must be told.
func whereToGrow(tx *gorm.DB, server *serverdb.Server, v *volumedb.Volume) (at state, err error) {
	switch {
	case v.Host != "":
		at.Host = v.Host
	case server != nil && server.Host != "":
		at.Host, at.Copy = server.Host, server.Copy
	default:
		at.Host, err = RBDHost(tx, "")
	}
	return at, cmp.Or(err, RequireHost(tx, v, "extend", at.Host, v.Backend))
}

// storeSize writes a volume's size wherever it counts. server may be nil.
func storeSize(tx *gorm.DB, server *serverdb.Server, v *volumedb.Volume) error {
	err := volumedb.Update(tx, v, "size_gib")
	if v.Host != "" {
		err = cmp.Or(err, ledger.Set(tx, claimOf(v, v.Host)))
	}
	if err != nil || v.AttachedAt == nil {
		return err
	}
	return cmp.Or(serverdb.PutVolumeDisk(tx, server, DiskOf(v)), Charge(tx, server))
}

func (s *Service) extendWorkflow() *runner.Workflow[state] {
	return &runner.Workflow[state]{
		Kind: operation.ExtendVolume.Kind,
		Steps: []runner.Step[state]{{
			Name: operation.StepGrowVolume, Host: (*state).host, Do: s.grow,
			// A disk cannot shrink, so the old size comes back only if the host has refused, or none is left to ask.
			UndoOnlyIf: func(err error) bool {
				return agents.Reported(err) || fault.Is(err, fault.NoHost) || fault.Is(err, fault.NotFound)
			},
		}},
		Done: done(s.release),
		Undone: undone(func(tx *gorm.DB, run *run, server *serverdb.Server, v *volumedb.Volume) error {
			v.SizeGiB = run.State.OldGiB
			return cmp.Or(storeSize(tx, server, v), letGo(tx, v, cloud.VolumeErrorExtending, causeOf(run)))
		}),
	}
}

func (s *Service) grow(ctx context.Context, run *run) error {
	v, err := volumedb.Find(s.DB.Read(ctx), run.State.ID)
	if err != nil {
		return err
	} else if run.State.Copy != "" {
		_, err = agents.RunTask(ctx, s.agents, run, run.State.Host, wire.GrowAttachedVolume,
			wire.GrowAttachedArgs{DiskRef: run.State.diskRef(v.Disk), Bytes: v.Bytes()}, agents.WaitForever())
		return err
	}
	return runOnData(ctx, s, run, &v, wire.GrowVolume, wire.SizedVolume{Volume: RefOf(&v), Bytes: v.Bytes()})
}
