package doctor

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/dustin/go-humanize/english"
	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/cleanup"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/conductor/volume"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// RepairVolumesWith gives the doctor the service that owns volumes. Call it before the conductor takes requests.
func (s *Service) RepairVolumesWith(volumes *volume.Service) { s.volumes = volumes }

// diskAction is what a repair does with a volume in a server's copy. The values are stored.
type diskAction string

const (
	// plugDisk gives the domain the disk again, and forgetDisk takes it out of the copy.
	plugDisk   diskAction = "plug"
	forgetDisk diskAction = "forget"
	// recoverDisk first gives the volume a copy of its own.
	recoverDisk diskAction = "recover"
)

func diskRepair(h heldDisk, action diskAction) *repairState {
	return &repairState{Host: h.host.Name, Copy: h.Copy, Action: action, Disk: h.disk, Quarantined: h.Quarantined}
}

func (r *repairState) diskRef() wire.DiskRef {
	return wire.DiskRef{CopyRef: wire.CopyRef{Copy: r.Copy}, Disk: r.Disk.Name}
}

func (s *Service) volumeSteps() []runner.Step[repairState] {
	host := func(r *repairState) string { return r.Host }
	unless := func(actions ...diskAction) func(*repairState) bool {
		return func(r *repairState) bool { return !slices.Contains(actions, r.Action) }
	}
	return []runner.Step[repairState]{
		{Name: operation.StepAttachVolume, Host: host, Skip: unless(plugDisk), Do: s.plug},
		{
			Name: operation.StepReleaseVolume, Host: host, Skip: unless(recoverDisk), Do: s.extract,
			End: func(tx *gorm.DB, run *repairRun) error {
				v, err := volume.Lock(tx, run.State.Disk.Volume.ID)
				if err != nil {
					return err
				}
				// The host may have died before an extend reached it.
				v.LeftIn, v.SizeGiB = nil, cloud.WholeGiB(run.State.Disk.Bytes)
				return cmp.Or(volumedb.Update(tx, &v, "left_in", "size_gib"), s.volumes.UseNext(tx, &v))
			},
		},
		{
			Name: operation.StepForgetVolume, Host: host, Skip: unless(recoverDisk, forgetDisk), Irreversible: true,
			Do: s.forget,
			End: func(tx *gorm.DB, run *repairRun) error {
				if run.State.Discard.Copy == "" {
					return nil
				}
				retire := wire.RetireArgs{DiscardArgs: run.State.Discard, Keep: wire.KeepNever}
				return s.cleanup.Schedule(tx, run.Operation, cleanup.Task{Host: run.State.Host, RetireArgs: retire})
			},
		},
	}
}

func (s *Service) plug(ctx context.Context, run *repairRun) error {
	r := &run.State
	_, err := agents.RunTask(ctx, s.agents, run, r.Host, wire.AttachVolume,
		wire.AttachVolumeArgs{CopyRef: wire.CopyRef{Copy: r.Copy}, Disk: r.Disk}, agents.UntilSilent())
	return err
}

func (s *Service) extract(ctx context.Context, run *repairRun) error {
	r := &run.State
	v, err := volumedb.Find(s.DB.Read(ctx), r.Disk.Volume.ID)
	if err == nil {
		_, err = agents.RunTask(ctx, s.agents, run, r.Host, wire.ReleaseVolume,
			wire.ReleaseVolumeArgs{DiskRef: r.diskRef(), To: volume.NextRef(&v)}, agents.UntilSilent())
	}
	return err
}

// forget must succeed for a guest, which would have the disk again at its next start. A quarantined copy never starts.
func (s *Service) forget(ctx context.Context, run *repairRun) error {
	r := &run.State
	if r.Quarantined {
		_, err := agents.RunTask(ctx, s.agents, run, r.Host, wire.ForgetVolume, r.diskRef(), agents.UntilSilent())
		return runner.Tolerate(err)
	}
	_, err := agents.RunTask(ctx, s.agents, run, r.Host, wire.ForgetVolume, r.diskRef(), agents.WaitForever())
	return err
}

// errVolumeChanged rolls a repair back. The doctor's next run sees the volume afresh.
var errVolumeChanged = errors.New("the volume has changed since it was examined")

// lockAsSeen locks a volume that is still as it was examined. One that had no row is returned without an ID.
func (v *view) lockAsSeen(tx *gorm.DB, id string) (volumedb.Volume, error) {
	now, err := volume.Lock(tx, id)
	if fault.Is(err, fault.NotFound) {
		now, err = volumedb.Volume{}, nil
	}
	if err == nil && !sameRow(now, v.volumes[id]) {
		err = errVolumeChanged
	}
	return now, err
}

// holdVolume gives a repair the volume whose data it recovers.
func (s *Service) holdVolume(tx *gorm.DB, seen *view, work repairState, operationID int64) error {
	if work.Action == "" {
		return nil
	}
	v, err := seen.lockAsSeen(tx, work.Disk.Volume.ID)
	if err != nil || work.Action != recoverDisk {
		return err
	}
	return cmp.Or(volume.Hold(tx, &v, operationID, ""), s.volumes.PlanCopy(tx, &v, cloud.LocalBackend, work.Host))
}

func (s *Service) releaseVolume(tx *gorm.DB, run *repairRun) error {
	if run.State.Action != recoverDisk {
		return nil
	}
	v, err := volume.Lock(tx, run.State.Disk.Volume.ID)
	if err != nil {
		return err
	}
	var cause *fault.Error
	if failure := run.Operation.Failure; failure != nil {
		cause = failure.Cause
	}
	return s.volumes.Release(tx, &v, cause)
}

// changeGuest makes a change to a volume and to its server, which is locked.
func (v *view) changeGuest(tx *gorm.DB, f *finding) error {
	server, serverErr := db.One[serverdb.Server](tx.Where("id = ?", f.ServerID), db.ErrNoRow)
	row, err := v.lockAsSeen(tx, f.VolumeID)
	if err := cmp.Or(serverErr, err); err != nil {
		return err
	}
	return f.changeGuest(tx, &server, &row)
}

// repairVolume makes a change that involves no server, unless the volume has changed since it was checked.
func (s *Service) repairVolume(ctx context.Context, seen *view, f *finding) error {
	err := s.DB.Tx(ctx, func(tx *gorm.DB) error {
		v, err := seen.lockAsSeen(tx, f.VolumeID)
		if err != nil {
			return err
		}
		v.ID = f.VolumeID
		return f.change(tx, &v)
	})
	if f.Repairing = err == nil; errors.Is(err, errVolumeChanged) {
		return nil
	}
	return err
}

// offerToDropStray lets a volume's data that no row names be deleted, if that cannot be what the volume needs.
func (s *Service) offerToDropStray(f *finding) error {
	if !f.strayIsSpare {
		return fault.New(fault.Conflict,
			"Not every host answers, or the volume's own data has not been found, so what is left of it may be needed.")
	}
	f.discard = true
	f.repairBy("delete it").change = func(tx *gorm.DB, v *volumedb.Volume) error {
		return s.volumes.Drop(tx, v, *f.stray)
	}
	return nil
}

// requireNoneLeftIn refuses to delete a quarantined copy that has a volume's only data.
func (v *view) requireNoneLeftIn(c wire.InventoryCopy) error {
	for _, disk := range c.Volumes {
		row := v.volumes[disk.Volume.ID]
		if left := row.LeftIn; left != nil && left.ServerID == c.ServerID && left.Disk == disk.Name {
			return fault.New(fault.Conflict,
				"The quarantined disk has the only data of volume %s. Run `ferry doctor --repair`, or delete the volume.",
				row.Label())
		}
	}
	return nil
}

// localVolumesIn ends the description of a quarantined copy with the local volumes that it has.
func (v *view) localVolumesIn(c wire.InventoryCopy) string {
	var labels []string
	for _, disk := range c.Volumes {
		if disk.IsLocalVolume() {
			labels = append(labels, volumedb.Label(v.volumes[disk.Volume.ID].Name, disk.Volume.ID))
		}
	}
	if len(labels) == 0 {
		return ""
	}
	return ", also to " + english.PluralWord(len(labels), "volume", "") + " " + english.WordSeries(labels, "and")
}

// abandonVolumes is the part of AfterRestore that frees volumes and snapshots.
func abandonVolumes(tx *gorm.DB, cause *fault.Error) error {
	all, err := readVolumes(tx.Where("operation_id <> 0").Session(&gorm.Session{}))
	for _, v := range all {
		err = cmp.Or(err, volume.Abandon(tx, &v, cause))
	}
	return cmp.Or(err, tx.Exec("UPDATE volumes SET generation = ?", aboveAnyGeneration()).Error,
		tx.Exec("UPDATE volume_snapshots SET generation = ?", aboveAnyGeneration()).Error)
}
