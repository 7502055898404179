package volume

import (
	"context"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// state is the stored state of an operation on one volume or snapshot. The rest is in that one's row.
type state struct {
	ID string `json:"id"`
	// Host is where the work is done, and Copy is the server's copy there if the tasks go to that.
	Host string `json:"host,omitempty"`
	Copy string `json:"copy,omitempty"`
	// Near is the host on which a new volume is to end, if any was asked for.
	Near string `json:"near,omitempty"`
	// Disk is what an attach adds or a detach removes. Far means that an attach must bring the volume first, and
	// Pinned is the hardware after it.
	Disk   vm.Disk     `json:"disk,omitzero"`
	Far    bool        `json:"far,omitempty"`
	Pinned vm.Hardware `json:"pinned,omitzero"`
	// Snapshots is what the server's snapshots take after a detach.
	Snapshots wire.SnapshotUsage `json:"snapshots,omitzero"`
	// Lost names the disks that forced detaches have taken from the server, and that its host still has.
	// CephHost is the one that cuts the dead host off from Ceph.
	Lost     []string `json:"lost,omitempty"`
	CephHost string   `json:"ceph_host,omitempty"`
	// OldGiB is the size before an extend, and OldStatus the status before a move.
	OldGiB    int64              `json:"old_gib,omitempty"`
	OldStatus cloud.VolumeStatus `json:"old_status,omitempty"`
	// Retype is set for a retype, whose Copy and Disk are set if a server's copy has the volume.
	Retype retypeState `json:"retype,omitzero"`
	// ImageID and Format describe the image that an upload makes.
	ImageID string           `json:"image_id,omitempty"`
	Format  cloud.DiskFormat `json:"format,omitempty"`
}

type run = runner.Run[state]

func (s *state) host() string { return s.Host }

func (s *state) copyRef() wire.CopyRef { return wire.CopyRef{Copy: s.Copy} }

func (s *state) diskRef(name string) wire.DiskRef {
	return wire.DiskRef{CopyRef: s.copyRef(), Disk: name}
}

// ending is the last change that an operation makes to its volume. server is nil unless the operation holds one.
type ending func(tx *gorm.DB, run *run, server *serverdb.Server, v *volumedb.Volume) error

// withRows locks the run's server and its volume, and calls fn.
func withRows(fn ending) func(*gorm.DB, *run) error {
	return func(tx *gorm.DB, run *run) error {
		var server *serverdb.Server
		if holdsServer(run) {
			locked, err := lockServer(tx, run.Subject())
			if err != nil {
				return err
			}
			server = &locked
		}
		v, err := Lock(tx, run.State.ID)
		if err != nil {
			return err
		}
		return fn(tx, run, server, &v)
	}
}

func holdsServer(run *run) bool {
	return run.Subject() != run.State.ID && run.Lane() == operation.MainLane
}

// done frees the server in the transaction in which fn frees the volume, so a client that has waited for the volume
// finds both idle.
func done(fn ending) func(*gorm.DB, *run) error {
	return func(tx *gorm.DB, run *run) error {
		if err := withRows(fn)(tx, run); err != nil || !holdsServer(run) {
			return err
		}
		return admission.Release(tx, serverdb.Server{ID: run.Subject()})
	}
}

func undone(fn ending) func(*gorm.DB, *run) (bool, error) {
	return func(tx *gorm.DB, run *run) (bool, error) { return false, done(fn)(tx, run) }
}

// causeOf says why a run is being undone, or is nil.
func causeOf(run *run) *fault.Error {
	if run.Operation.Failure == nil {
		return nil
	}
	return run.Operation.Failure.Cause
}

func (s *Service) release(tx *gorm.DB, run *run, _ *serverdb.Server, v *volumedb.Volume) error {
	return s.Release(tx, v, causeOf(run))
}

// runOnData has a task done to a volume that lies outside any server. For a local one it waits as long as the host
// exists. For one in Ceph it takes any host that can, and fails if that falls silent.
func runOnData[Args any](
	ctx context.Context, s *Service, run *run, v *volumedb.Volume, task wire.TaskKind[Args, wire.None], args Args,
) (err error) {
	host, policy := v.Host, agents.UntilRemoved()
	if !v.IsLocal() {
		host, err = RBDHost(s.DB.Read(ctx), run.State.Host)
		policy = agents.UntilSilent()
	}
	if err == nil {
		_, err = agents.RunTask(ctx, s.agents, Step(run, v), host, task, args, policy)
	}
	return err
}
