package lifecycle

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/move/endpoint"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/conductor/volume"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/standbydb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// maxKeepFailures is how often a host may fail to take the volumes out before they are left in its copy.
const maxKeepFailures = 3

// switchingSteps start the guest on a copy that the server's record does not name yet.
var switchingSteps = []string{
	operation.StepFinishResize, operation.StepFinishRevert, operation.StepLiveMigrate, operation.StepFinishMigration,
	operation.StepRebuild,
}

var errOnlyStandbyLeft = fault.New(fault.WrittenOff,
	"the host died during the delete, and the standby has the last copy of the volumes; evacuate the server, and "+
		"delete it again")

// volumeDeletion is what a delete stores about the server's volumes. Those that lie among the server's files and are
// to survive are taken out before anything is deleted. None is free until no guest can have it.
type volumeDeletion struct {
	HoldsVolumes bool `json:"holds_volumes,omitempty"`
	// ToKeep lists the volumes that are still to be taken out of Guest, and ToDelete those that go with the server.
	ToKeep   []string          `json:"to_keep,omitempty"`
	ToDelete []string          `json:"to_delete,omitempty"`
	Guest    endpoint.Endpoint `json:"guest,omitzero"`
	Failures int               `json:"failures,omitempty"`
	// HasStandby means that the standby stays until those volumes are safe.
	HasStandby bool `json:"has_standby,omitempty"`
	// MayRunOn lists the hosts on which the guest may be running, until it is shut out of its volumes.
	MayRunOn []string `json:"may_run_on,omitempty"`
	// Copies lists the server's copies, and Spared those that are quarantined since they have a volume's data.
	Copies []copyOnHost `json:"copies,omitempty"`
	Spared []copyOnHost `json:"spared,omitempty"`

	// unsettled says why it is not known which copy is the guest, or is "". It is not stored.
	unsettled string
}

type copyOnHost struct {
	Host string `json:"host"`
	Copy string `json:"copy"`
}

func (d *volumeDeletion) spares(host string) bool {
	return slices.ContainsFunc(d.Spared, func(c copyOnHost) bool { return c.Host == host })
}

// plan finds the guest's copy. It must run before the server's operation and its move are ended.
func (d *volumeDeletion) plan(req *admission.Request) error {
	server := &req.Server
	found, err := db.All[volumedb.Volume](req.Tx.Where("server_id = ? OR INSTR(left_in, ?) > 0", server.ID, server.ID))
	if err != nil || len(found) == 0 {
		return err
	}
	for _, v := range found {
		if v.ServerID != server.ID {
			d.Spared = append(d.Spared, copyOnHost{v.LeftIn.Host, v.LeftIn.Copy})
			continue
		} else if v.Status == cloud.VolumeRetyping && v.OperationID != 0 && !v.DeleteOnTermination {
			return refuseDelete(server, "volume %s is changing its type, so its newest data may be on either. "+
				"Ask again when that has ended", v.ID)
		}
		d.HoldsVolumes = true
	}
	pos, err := endpoint.PositionOf(req.Tx, db.Locked, server)
	if fault.Is(err, fault.Conflict) || slices.Contains(switchingSteps, pos.Op.Step) {
		d.unsettled = fmt.Sprintf("its %s is starting the guest on another copy. Ask again after that step", pos.Op.Action)
	} else if err != nil {
		return err
	}
	// That copy may be in the same directory as one that has to be spared.
	if d.unsettled != "" && len(d.Spared) > 0 {
		return refuseDelete(server, "its disks have the only data of a volume that was detached by force, and %s",
			d.unsettled)
	}
	d.Guest = endpoint.Endpoint{Host: pos.Guest.Host, Copy: pos.Guest.Copy}
	for _, c := range []copyOnHost{
		{pos.Guest.Host, pos.Guest.Copy}, {pos.Third.Host, pos.Third.Copy}, {pos.Move.Destination, pos.Move.NewCopy},
		{pos.Move.Source, pos.Move.OldCopy},
	} {
		if c.Copy != "" && !slices.Contains(d.Copies, c) {
			d.Copies = append(d.Copies, c)
		}
	}
	if server.Flavor.VolumeGiB == 0 {
		return nil
	}
	standby, err := standbydb.Of(req.Tx, server.ID)
	d.HasStandby = standby.Copy != ""
	return err
}

func refuseDelete(server *serverdb.Server, reason string, args ...any) error {
	return fault.New(fault.Conflict, "Cannot 'delete' instance %s now: %s.", server.ID, fmt.Sprintf(reason, args...))
}

// sortVolumes decides what becomes of each volume, once the server's operations have let go of them.
func (d *deleteState) sortVolumes(req *admission.Request, claims []ledger.Claim) error {
	if !d.HoldsVolumes {
		return nil
	}
	server := &req.Server
	guests := slices.DeleteFunc(slices.Clone(claims), func(c ledger.Claim) bool { return c.Purpose != ledger.Guest })
	if server.VMState == cloud.Errored && len(guests) > 1 && len(d.Copies) == 1 {
		d.unsettled = "a move of it has broken off. An administrator has to run `ferry doctor --repair`"
	}
	d.MayRunOn = []string{d.Guest.Host}
	if d.unsettled != "" || d.Guest.Host == "" {
		d.MayRunOn = slices.Clone(d.Hosts)
	}
	err := volume.EachOf(req.Tx, server.ID, func(v *volumedb.Volume) error {
		hasSnapshots, err := db.Exists[volumedb.Snapshot](req.Tx.Where("volume_id = ?", v.ID))
		switch {
		case v.OperationID != 0:
			return refuseDelete(server, "an operation on its volume %s is under way", v.ID)
		case v.DeleteOnTermination:
			d.ToDelete = append(d.ToDelete, v.ID)
		}
		if v.InServer() && (hasSnapshots || !v.DeleteOnTermination) {
			d.ToKeep = append(d.ToKeep, v.ID)
		}
		return err
	})
	switch {
	case err != nil:
		return err
	case len(d.ToKeep) == 0:
		d.HasStandby = false
		return standbydb.Unprotect(req.Tx, server.ID)
	case d.unsettled != "":
		return refuseDelete(server, "it is not known which copy has the newest data of volume %s, because %s",
			d.ToKeep[0], d.unsettled)
	}
	return d.requireNoBetterWay(req)
}

// requireNoBetterWay refuses a delete on a host that is down, if that would drop the copy from which an evacuation or
// a revert could still save the volumes.
func (d *deleteState) requireNoBetterWay(req *admission.Request) error {
	known, err := hosts.Named(req.Tx, []string{d.Guest.Host})
	if host := known[d.Guest.Host]; err != nil || host.Up() || !d.HasStandby && len(d.Hosts) < 2 {
		return err
	}
	return refuseDelete(&req.Server, "its host is down, and has the newest data of volume %s. Wait for the host, or "+
		"have the server evacuated or reverted first", d.ToKeep[0])
}

func (d *volumeDeletion) holdVolumes(req *admission.Request) error {
	if !d.HoldsVolumes {
		return nil
	}
	return volume.EachOf(req.Tx, req.Server.ID, func(v *volumedb.Volume) error {
		return volume.Hold(req.Tx, v, req.Operation.ID, cloud.VolumeDetaching)
	})
}

// keepVolumesFirst leaves a silent host to the purge, so that the server is gone for its owner. With a standby it
// waits, since an evacuation may yet be needed.
func (s *Service) keepVolumesFirst(ctx context.Context, run *deleteRun) error {
	if run.State.HasStandby {
		if dead, err := agents.Dead(s.DB.Read(ctx), run.State.Guest.Host); err != nil || dead {
			return cmp.Or(err, error(errOnlyStandbyLeft))
		}
	}
	err := s.keepVolumes(ctx, run)
	if fault.Is(err, fault.Silent) && !run.State.HasStandby {
		return runner.Tolerate(err)
	}
	return err
}

// giveUpDelete ends a delete that has deleted nothing, and whose host is dead.
func (s *Service) giveUpDelete(tx *gorm.DB, run *deleteRun) (again bool, err error) {
	server := serverdb.Server{ID: run.Subject(), VMState: cloud.Errored, Fault: errOnlyStandbyLeft}
	return false, cmp.Or(s.volumes.ReleaseAll(tx, run.Operation), admission.Release(tx, server, "vm_state", "fault"),
		s.volumes.ResumeForgetting(tx, run.Operation))
}

// keepVolumes takes the volumes that are to survive out of the guest's copy. If its host is dead or keeps failing,
// they are left in the copy, which is then quarantined.
func (s *Service) keepVolumes(ctx context.Context, run *deleteRun) error {
	if len(run.State.ToKeep) == 0 {
		return nil
	}
	read, name := s.DB.Read(ctx), run.State.Guest.Host
	dead, deadErr := agents.Dead(read, name)
	known, err := hosts.Named(read, []string{name})
	switch host := known[name]; {
	case err != nil || deadErr != nil:
		return cmp.Or(deadErr, err)
	case dead:
		return s.leaveVolumes(ctx, run, fault.New(fault.WrittenOff, "its host is dead"))
	case !host.Alive:
		return fault.New(fault.Silent, "waiting for the host that has the volumes").
			WithDetail("waiting for %s, which has the volumes; start its agent", name)
	}
	err = volume.TakeOut(ctx, s.volumes, run, run.State.ToKeep, run.State.Guest)
	if agents.Reported(err) && !fault.Is(err, fault.Unavailable) && !fault.Is(err, fault.Stale) {
		if run.State.Failures++; run.State.Failures >= maxKeepFailures {
			return s.leaveVolumes(ctx, run, fault.From(err))
		}
	}
	if err != nil {
		return err
	}
	return run.Update(ctx, func(tx *gorm.DB, run *deleteRun) error {
		ids := run.State.ToKeep
		run.State.ToKeep = nil
		return s.volumes.TakenOut(tx, run.Subject(), ids)
	})
}

func (s *Service) leaveVolumes(ctx context.Context, run *deleteRun, why *fault.Error) error {
	const left = "its data was left in the quarantined disks of its deleted server: %s"
	cause := fault.New(why.Kind, left, why.For(false)).
		WithDetail(left+"; `ferry doctor --repair` recovers it once the host can read it", why.For(true))
	return run.Update(ctx, func(tx *gorm.DB, run *deleteRun) error {
		d := &run.State
		ids := d.ToKeep
		d.ToKeep, d.Spared = nil, append(d.Spared, d.Copies...)
		return volume.EachOf(tx, run.Subject(), func(v *volumedb.Volume) error {
			if !slices.Contains(ids, v.ID) {
				return nil
			}
			return cmp.Or(s.volumes.GiveUpHost(tx, v), volume.LeaveIn(tx, v, d.Guest.Host, d.Guest.Copy, cause))
		})
	})
}

// retireOn takes the place of wire.Destroy on a host that has a copy to spare.
func (s *Service) retireOn(ctx context.Context, run *deleteRun, host string) error {
	for _, c := range run.State.Copies {
		if c.Host != host {
			continue
		}
		args := wire.RetireArgs{DiscardArgs: wire.DiscardArgs{CopyRef: wire.CopyRef{Copy: c.Copy}}, Keep: wire.KeepNever}
		if slices.Contains(run.State.Spared, c) {
			args.Keep = wire.KeepAlways
		}
		if _, err := agents.RunTask(ctx, s.agents, run, host, wire.Retire, args, agents.UntilSilent()); err != nil {
			return err
		}
		// A host takes only one task for each attempt at a step, and an update begins another.
		if err := run.Update(ctx, func(*gorm.DB, *deleteRun) error { return nil }); err != nil {
			return err
		}
	}
	return nil
}

// unanswered lists the hosts on which the guest may still be running.
func (d *deleteState) unanswered() []string {
	return slices.DeleteFunc(slices.Clone(d.MayRunOn), func(host string) bool { return !slices.Contains(d.Hosts, host) })
}

// freeAfterPurge is freeVolumes that does without the hosts which are dead. A guest that runs there after all is
// first shut out of Ceph.
func (s *Service) freeAfterPurge(ctx context.Context, run *deleteRun) error {
	read, unanswered := s.DB.Read(ctx), run.State.unanswered()
	for _, host := range unanswered {
		if dead, err := agents.Dead(read, host); err != nil || !dead {
			return err
		}
	}
	if len(unanswered) > 0 {
		if err := endpoint.Blocklist(ctx, s.agents, read, run, unanswered[0]); err != nil {
			return err
		}
	}
	return run.Update(ctx, func(tx *gorm.DB, run *deleteRun) error {
		run.State.MayRunOn = nil
		return s.freeVolumes(tx, run)
	})
}

// freeVolumes frees or deletes the volumes that no guest can have any more. Those that go with the server's files
// need not wait, just as its quota does not.
func (s *Service) freeVolumes(tx *gorm.DB, run *deleteRun) error {
	d := &run.State
	if !d.HoldsVolumes {
		return nil
	}
	stopped := len(d.ToKeep) == 0 && len(d.unanswered()) == 0
	d.HoldsVolumes = !stopped
	return volume.EachOf(tx, run.Subject(), func(v *volumedb.Volume) error {
		switch {
		case v.InServer() && slices.Contains(d.ToDelete, v.ID) && !slices.Contains(d.ToKeep, v.ID):
			return volume.DeleteWithServer(tx, v)
		case stopped:
			return s.volumes.Dispose(tx, v, slices.Contains(d.ToDelete, v.ID))
		}
		return nil
	})
}
