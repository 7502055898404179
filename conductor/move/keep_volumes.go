package move

import (
	"context"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/move/endpoint"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// A revert never rolls a volume back. One in Ceph has only one copy. A local one goes back as in a revert that keeps
// the guest's writes, while the other disks are taken from the old copy.

// startKeepingVolumes needs both hosts, since the volumes' new writes lie on the guest's.
func (s *Service) startKeepingVolumes(req *admission.Request, d decisionState) (cloud.MoveStatus, error) {
	op := operation.RevertKeepingVolumes
	if _, err := req.RequireUp(op, "host", d.New.Host); err != nil {
		return "", fault.New(fault.Conflict, "Cannot 'revertResize' instance %s while its host is down: its volumes "+
			"would lose what has been written since the move. Wait for the host, or accept that with "+
			"`ferry server revert --roll-back-volumes`.", req.Server.ID)
	}
	m, err := s.planReturn(req, op, d, endpoint.ReturningVolumes(d.Old, req.Server.Generation+1))
	if err != nil {
		return "", err
	}
	// As after any revert, the guest runs if it did before the move, even if it has not stayed up since.
	m.OnlyVolumes, m.WasRunning = true, d.WasRunning
	return cloud.Reverting, admission.Start(req, s.keepVolumes, op, m)
}

// startRollingBackVolumes is the way out when the new copy cannot be reached or read. That copy is quarantined,
// unless its layers lie over those that the guest is about to write to.
func (s *Service) startRollingBackVolumes(req *admission.Request, d decisionState) (cloud.MoveStatus, error) {
	if d.Figures.Resize.Live || req.Server.Flavor.VolumeGiB == 0 {
		return "", fault.New(fault.Invalid, "Instance %s has no local volume that a revert could roll back.", req.Server.ID)
	}
	if _, err := req.RequireUp(operation.Revert, "former host", d.Old.Host); err != nil {
		return "", err
	}
	d.KeepNew = d.WasRunning && !d.InPlace()
	return s.startPlainRevert(req, d)
}

// stopNew lets a guest with volumes shut down, so that they get what it still has in memory. Any other guest's
// power is cut, since its disks are about to be dropped.
func (s *Service) stopNew(ctx context.Context, run *decisionRun) error {
	d := &run.State
	if !d.HasVolumes {
		return endpoint.SealOrWriteOff(ctx, s.agents, run, d.New)
	}
	args := wire.SetAsideArgs{PowerOffArgs: wire.PowerOffArgs{CopyRef: d.New.Ref(), Timeout: d.ShutdownTimeout}}
	_, err := endpoint.RunOrWriteOff(ctx, s.agents, run, d.New.Host,
		"the guest is started on the other host", wire.SetAside, args)
	if fault.Is(err, fault.WrittenOff) {
		return endpoint.Blocklist(ctx, s.agents, s.DB.Read(ctx), run, d.Old.Host)
	}
	return err
}

func hasVolumes(req *admission.Request) (bool, error) {
	return db.Exists[volumedb.Volume](req.Tx.Where("server_id = ?", req.Server.ID))
}
