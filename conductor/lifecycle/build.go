package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/catalog/interfaces"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/cleanup"
	"github.com/ferry/ferry/conductor/move/endpoint"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/conductor/volume"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// buildState is the stored state of a build.
type buildState struct {
	Placement wire.Placement `json:"placement"`
	Image     cloud.Image    `json:"image"`
	Machine   vm.Machine     `json:"machine"`
	// Backup, if set, is where the disks come from.
	Backup        string            `json:"backup,omitempty"`
	BackupVolumes map[string]string `json:"backup_volumes,omitempty"`
	// NewVolumes lists the volumes that the build makes. Volumes says where the local ones lie on Host.
	NewVolumes []string                  `json:"new_volumes,omitempty"`
	Volumes    map[string]wire.VolumeRef `json:"volumes,omitempty"`
	// Pinned is the hardware as the host has defined it.
	Pinned vm.Hardware `json:"pinned,omitzero"`
	// Host is set exactly while the server has a claim there.
	Host string `json:"host"`
	Copy string `json:"copy"`
}

type buildRun = runner.Run[buildState]

func (b *buildState) host() string { return b.Host }

func (b *buildState) hasVolumes() bool { return len(b.Machine.Volumes()) > 0 }

// gathersVolumes is false for a restore, whose volumes come from the backup with its other disks.
func (b *buildState) gathersVolumes() bool { return b.hasVolumes() && b.Backup == "" }

// newBuild describes the build of a server that has been stored.
func newBuild(server *serverdb.Server, machine vm.Machine, place wire.Placement) buildState {
	place.ServerID, place.PropertySet, place.ImageProperties = server.ID, server.Image.PropertySet, nil
	place.Require(machine)
	return buildState{Placement: place, Image: server.Image, Machine: machine}
}

func (s *Service) buildWorkflow() *runner.Workflow[buildState] {
	return &runner.Workflow[buildState]{
		Kind: operation.Create.Kind,
		Steps: []runner.Step[buildState]{
			{Name: operation.StepSchedule, Do: s.schedule},
			{
				Name: operation.StepPrepVolumes, Host: (*buildState).host,
				Skip: func(b *buildState) bool { return !b.gathersVolumes() },
				Do: func(ctx context.Context, run *buildRun) error {
					return volume.Gather(ctx, s.volumes, run, run.State.Host)
				},
				End: func(tx *gorm.DB, run *buildRun) (err error) {
					run.State.Volumes, err = volume.Gathered(tx, run.Subject(), &run.State.Machine)
					return err
				},
			},
			{Name: operation.StepSpawn, Host: (*buildState).host, Do: s.spawn, Undo: s.undoSpawn},
		},
		Done: func(tx *gorm.DB, run *buildRun) error {
			server := serverdb.Server{ID: run.Subject(), VMState: cloud.Active, Running: true, LaunchedAt: new(db.Now())}
			hardware := run.State.Pinned
			if run.State.hasVolumes() {
				if err := s.volumes.Arrive(tx, server.ID); err != nil {
					return err
				}
			}
			// The user data need not stay in the history.
			run.State = buildState{Host: run.State.Host, Copy: run.State.Copy}
			return errors.Join(serverdb.SetHardware(tx, server.ID, hardware),
				admission.Release(tx, server, "vm_state", "running", "launched_at"))
		},
		Undone: s.retryOrFail,
	}
}

func (s *Service) schedule(ctx context.Context, run *buildRun) (err error) {
	if run.State.Host != "" {
		return nil
	}
	var volumes []volumedb.Volume
	if run.State.gathersVolumes() {
		if volumes, err = volumedb.OfServer(s.DB.Read(ctx), run.Subject()); err != nil {
			return err
		}
	}
	commit := func(offer placement.Offer, claim volume.ClaimFunc) error {
		return run.Update(ctx, func(tx *gorm.DB, run *buildRun) error {
			b := &run.State
			b.Host, b.Copy = offer.Host, vm.CopyID(run.Operation.Generation, len(b.Placement.Tried)+1)
			b.Machine = b.Machine.InZone(cmp.Or(offer.Zone, s.cfg.Scheduler.DefaultZone))
			server := serverdb.Server{ID: run.Subject(), Host: b.Host, Copy: b.Copy, TaskState: cloud.Spawning}
			if err := db.Update(tx, &server, "host", "copy", "task_state"); err != nil {
				return err
			}
			return claim(tx)
		})
	}
	return volume.PlaceServer(ctx, s.placer, run.State.Placement, volumes, commit)
}

func (s *Service) spawn(ctx context.Context, run *buildRun) error {
	b := &run.State
	download, err := images.Grant(s.DB.Read(ctx), b.Image)
	if err != nil {
		return err
	}
	fresh := wire.NewCopy{
		CopyRef: wire.CopyRef{Copy: b.Copy}, Machine: b.Machine, Download: download, Volumes: b.Volumes,
		Backup: b.Backup, BackupVolumes: b.BackupVolumes,
	}
	b.Pinned, err = agents.RunTask(ctx, s.agents, run, b.Host, wire.Spawn, fresh, untilForcedDown(run))
	return err
}

// untilForcedDown does not record the write-off. The owner never had this copy, so it does no harm to write
// its host off twice.
func untilForcedDown(run *buildRun) agents.SilencePolicy {
	return agents.UntilForcedDown(run, "the server is built on another", func(*buildState) {})
}

func (s *Service) undoSpawn(ctx context.Context, run *buildRun) error {
	if run.Operation.Failure.Cause.Kind != fault.WrittenOff {
		_, err := agents.RunTask(ctx, s.agents, run, run.State.Host, wire.Destroy, wire.None{}, untilForcedDown(run))
		if !fault.Is(err, fault.WrittenOff) {
			return err
		}
	}
	if err := endpoint.Blocklist(ctx, s.agents, s.DB.Read(ctx), run, run.State.Host); err != nil {
		return err
	}
	retire := wire.RetireArgs{
		DiscardArgs: wire.DiscardArgs{CopyRef: wire.CopyRef{Copy: run.State.Copy}}, Keep: wire.KeepNever,
	}
	return run.Update(ctx, func(tx *gorm.DB, run *buildRun) error {
		return s.cleanup.Schedule(tx, run.Operation, cleanup.Task{Host: run.State.Host, RetireArgs: retire})
	})
}

func (s *Service) retryOrFail(tx *gorm.DB, run *buildRun) (again bool, err error) {
	b, failure := &run.State, run.Operation.Failure
	if b.Host != "" {
		if err := ledger.Release(tx, run.Subject(), b.Host); err != nil {
			return false, err
		}
		b.Host = ""
		if s.placer.Retry(&b.Placement, failure) {
			return true, cmp.Or(s.withdrawVolumes(tx, run),
				db.Update(tx, &serverdb.Server{ID: run.Subject(), TaskState: cloud.Scheduling}, "host", "copy", "task_state"))
		}
	}
	if b.hasVolumes() {
		// The owner's volumes are free again, so that the deletion of the failed server cannot take them along.
		err := volume.EachOf(tx, run.Subject(), func(v *volumedb.Volume) error {
			return s.volumes.Dispose(tx, v, slices.Contains(b.NewVolumes, v.ID))
		})
		if err != nil {
			return false, err
		}
	}
	// The user data and the password need not stay in the history.
	*b = buildState{}
	failed := serverdb.Server{ID: run.Subject(), VMState: cloud.Errored, Fault: failure.Cause}
	if err := admission.Release(tx, failed, "vm_state", "fault", "host", "copy"); err != nil {
		return false, err
	}
	// The ports that the owner brought are free for another try.
	return false, interfaces.FreeKept(tx, failed.ID)
}

// withdrawVolumes readies a build's volumes for another host. A new one is made again if its host no longer answers.
func (s *Service) withdrawVolumes(tx *gorm.DB, run *buildRun) error {
	if !run.State.gathersVolumes() {
		return nil
	}
	kind := run.Operation.Failure.Cause.Kind
	return volume.EachOf(tx, run.Subject(), func(v *volumedb.Volume) error {
		err := s.volumes.GiveUpHost(tx, v)
		if err == nil && (kind == fault.Silent || kind == fault.WrittenOff) && slices.Contains(run.State.NewVolumes, v.ID) {
			return s.volumes.Unmake(tx, v)
		}
		return err
	})
}
