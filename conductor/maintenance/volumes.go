package maintenance

import (
	"cmp"
	"context"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hostops"
	"github.com/ferry/ferry/conductor/volume"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
)

// MoveVolumesWith gives drains the service that moves volumes. Call it before the conductor takes requests.
func (s *Service) MoveVolumesWith(volumes *volume.Service) { s.volumes = volumes }

// ownCopiesOn lists the volumes and the snapshots that lie on a host outside any server.
func ownCopiesOn(read *gorm.DB, host string) ([]volumedb.Volume, error) {
	all, snapshots, err := volumedb.OnHost(read, host)
	for _, snapshot := range snapshots {
		all = append(all, snapshot.AsVolume())
	}
	return all, err
}

// planVolumes adds the moves of a host's own volumes and snapshots to a plan. failed is as in planDrain.
func (s *Service) planVolumes(
	read *gorm.DB, plan *movePlan, host hostdb.Host, failed []hostdb.ServerMove,
) error {
	all, err := ownCopiesOn(read, host.Name)
	for i := 0; i < len(all) && err == nil; i++ {
		v := &all[i]
		if v.Status == cloud.VolumeDeleting && v.OperationID != 0 {
			continue
		}
		planned := hostdb.ServerMove{
			Kind: hostop.VolumeMove, Host: host.Name, ServerID: v.ID, Source: host.Name, Phase: hostop.MovePlanned,
			Name: v.Noun() + " " + v.Label(),
		}
		if v.IsSnapshot {
			planned.Kind = hostop.VolumeSnapshotMove
		}
		var tried []string
		for _, earlier := range failed {
			if earlier.ServerID != v.ID {
				continue
			} else if tried = append(tried, earlier.Destination); len(tried) == maxTries || !earlier.Retry {
				planned.Problem = earlier.Problem
			}
		}
		if planned.Problem == "" {
			zone := host.ZoneOr(s.cfg.Scheduler.DefaultZone)
			planned.Destination, err = s.volumes.Depart(read, &plan.volumes, v, zone, tried)
		}
		if fault.Is(err, fault.NoHost) {
			planned.Problem, plan.unplaced[v.ID], err = fault.From(err).For(true), true, nil
		}
		if plan.volumeBytes[v.ID] = v.Bytes(); planned.Problem != "" {
			plan.block(planned)
		} else {
			plan.moves = append(plan.moves, planned)
		}
	}
	return err
}

// awaitIdleVolumes waits until no operation holds or reads a volume that has room on the host.
func (w *worker) awaitIdleVolumes(ctx context.Context, task *hostdb.HostTask) error {
	read, wait := w.db.Read(ctx), w.newWait(task.Host)
	return w.waitUntil(ctx, func() (bool, error) {
		claimed := read.Model(&ledger.Claim{}).Select("server_id").
			Where("host = ? AND purpose = ?", task.Host, ledger.Volume)
		var busy []string
		for _, table := range []string{"volumes", "volume_snapshots"} {
			var ids []string
			err := read.Table(table).Where("id IN (?) OR copying_from IN (?)", claimed, claimed).
				Where("operation_id IN (SELECT id FROM operations WHERE state IN ?)", operationdb.Unfinished).
				Pluck("id", &ids).Error
			if busy = append(busy, ids...); err != nil {
				return false, err
			}
		}
		if len(busy) == 0 {
			return true, wait.setWaiting(ctx, "")
		}
		return false, cmp.Or(w.requireRunning(read), wait.checkVolume(ctx, "the operation on volume "+busy[0], task.Host))
	})
}

func (wait *hostWait) checkVolume(ctx context.Context, what string, hosts ...string) error {
	if down, err := wait.findDown(ctx, what, hosts); down || err != nil {
		return err
	}
	return wait.setWaiting(ctx, "waiting for "+what+" to end")
}

// moveVolume is run for a volume or a snapshot. Its move stops no guest and needs no decision, so a cancel lets one
// that has begun go on.
func (g *moveGroup) moveVolume(ctx context.Context) error {
	planned, read := &g.moves[0], g.db.Read(ctx)
	if planned.Phase == hostop.MovePlanned {
		planned.RequestID, planned.OperationID = requestid.New(), g.op.ID
		if err := g.enter(ctx, hostop.MoveMoving, g.mayBegin); err != nil {
			return err
		}
		planned = &g.moves[0]
	}
	if err := g.admitVolume(ctx, planned); isRefusal(err) {
		if !fault.Is(err, fault.NoHost) {
			planned.Destination = ""
		}
		return g.enterWithProblem(ctx, hostop.MoveFailed, -1, fault.From(err).For(true), true)
	} else if err != nil {
		return err
	}
	var op operationdb.Operation
	err := g.waitUntil(ctx, func() (_ bool, err error) {
		// The operation cannot be found once its volume has been deleted or detached, and it has ended by then.
		if op, err = hostops.VolumeMoveOf(read, planned); err != nil || op.ID == 0 || op.FinishedAt != nil {
			return true, cmp.Or(err, g.setWaiting(ctx, ""))
		}
		_, err = g.checkHostsUp(ctx, "the move of "+planned.Name, planned.Source, planned.Destination)
		return false, err
	})
	if err != nil {
		return err
	} else if op.Failure != nil {
		return g.enterWithProblem(ctx, hostop.MoveFailed, -1, op.Failure.For(true), true)
	}
	return g.enter(ctx, hostop.MoveDone, nil)
}

func (g *moveGroup) admitVolume(ctx context.Context, planned *hostdb.ServerMove) error {
	read := g.db.Read(ctx)
	if op, err := hostops.VolumeMoveOf(read, planned); err != nil || op.ID != 0 {
		return err
	}
	if v, err := volumedb.Find(read, planned.ServerID); err != nil || v.Host != planned.Source {
		return cmp.Or[error](err, fault.New(fault.Conflict, "It had left already."))
	}
	return g.volumes.Move(requestid.With(ctx, planned.RequestID), wire.MoveVolumeRequest{
		VolumeRequest: wire.VolumeRequest{Caller: g.hostOp.Caller, ID: planned.ServerID}, Host: planned.Destination,
	})
}

// requireNoneLeftBehind refuses a host on which a quarantined disk has a volume's only data.
func requireNoneLeftBehind(read *gorm.DB, host string) error {
	left, err := volumedb.LeftBehind(read, func(in volumedb.LeftIn) bool { return in.Host == host })
	if err != nil || len(left) == 0 {
		return err
	}
	return fault.New(fault.Conflict,
		"it has the data that a forced detach left of volume %s; run `ferry doctor --repair`, and resume", left[0].Label())
}
