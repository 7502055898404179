package shelve

import (
	"cmp"
	"context"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/move/endpoint"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/conductor/volume"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
)

// localVolumes locks and returns the volumes that lie among the server's files. It refuses a server whose copy has the
// only data of a volume that is no longer attached, since an offload deletes that copy.
func localVolumes(req *admission.Request) (local []volumedb.Volume, err error) {
	server := &req.Server
	if server.Host == "" {
		return nil, nil
	}
	left, err := volumedb.LeftBehind(req.Tx, func(in volumedb.LeftIn) bool {
		return in.ServerID == server.ID && in.Host == server.Host && in.Copy == server.Copy
	})
	if len(left) > 0 {
		return nil, fault.New(fault.Conflict, "The disks of instance %s have the only data of volume %s, which was "+
			"detached by force. An administrator has to run `ferry doctor --repair` first.", server.ID, left[0].ID)
	} else if err != nil || server.Flavor.VolumeGiB == 0 {
		return nil, err
	}
	err = volume.EachOf(req.Tx, server.ID, func(v *volumedb.Volume) error {
		if !v.InServer() {
			return nil
		}
		local = append(local, *v)
		return volume.RequireIdle(req.Tx, v, "shelve the server of")
	})
	return local, err
}

func idsOf(volumes []volumedb.Volume) (ids []string) {
	for _, v := range volumes {
		ids = append(ids, v.ID)
	}
	return ids
}

// offloadState is the stored state of the offload of a server that has local volumes.
type offloadState struct {
	At      endpoint.Endpoint `json:"at"`
	Volumes []string          `json:"volumes"`
}

type offloadRun = runner.Run[offloadState]

func (s *Service) offloadWorkflow() *runner.Workflow[offloadState] {
	return &runner.Workflow[offloadState]{
		Kind: operation.OffloadWithVolumes.Kind,
		Steps: []runner.Step[offloadState]{{
			Name: operation.StepKeepVolumes, Host: func(state *offloadState) string { return state.At.Host },
			Do: func(ctx context.Context, run *offloadRun) error {
				return volume.TakeOut(ctx, s.volumes, run, run.State.Volumes, run.State.At)
			},
		}},
		Done: func(tx *gorm.DB, run *offloadRun) error {
			server := serverdb.Server{ID: run.Subject(), Host: run.State.At.Host, Copy: run.State.At.Copy}
			return cmp.Or(s.recordTakenOut(tx, run.Operation, run.State.Volumes), admission.Release(tx, server),
				s.offload(tx, &server, run.Operation))
		},
		Undone: func(tx *gorm.DB, run *offloadRun) (bool, error) {
			return false, cmp.Or(s.volumes.ReleaseAll(tx, run.Operation),
				admission.Release(tx, serverdb.Server{ID: run.Subject()}))
		},
	}
}

func (s *Service) recordTakenOut(tx *gorm.DB, op operationdb.Operation, ids []string) error {
	return cmp.Or(s.volumes.TakenOut(tx, op.Subject, ids), s.volumes.ReleaseAll(tx, op))
}

// volumesToGather returns the volumes of a server that is to be unshelved on a new copy. It refuses a local one that
// cannot be fetched.
func volumesToGather(req *admission.Request, machine vm.Machine) ([]volumedb.Volume, error) {
	const verb = "unshelve the server of"
	if _, err := localVolumes(req); err != nil || len(machine.Volumes()) == 0 {
		return nil, err
	}
	volumes, err := volumedb.OfServer(req.Tx, req.Server.ID)
	for i := 0; i < len(volumes) && err == nil; i++ {
		if v := &volumes[i]; !v.HasData() {
			err = fault.New(fault.Conflict, "Cannot 'unshelve' instance %s: the data of its volume %s was on a host that "+
				"has been removed. Detach the volume, or bring that host back.", req.Server.ID, v.ID)
		} else if v.IsLocal() {
			err = volume.RequireHost(req.Tx, v, verb, cmp.Or(v.Host, req.Server.Host))
		}
	}
	return volumes, err
}

// holdVolumes gives the server's volumes to its unshelve, provided that they are those which it was planned for.
func holdVolumes(req *admission.Request, planned []volumedb.Volume) error {
	volumes, err := volumedb.OfServer(db.Locked(req.Tx), req.Server.ID)
	if err == nil && !slices.EqualFunc(volumes, planned, func(now, then volumedb.Volume) bool {
		return volume.DiskOf(&now) == volume.DiskOf(&then) && now.Location == then.Location && !now.InServer()
	}) {
		return endpoint.ErrChanged(&req.Server)
	}
	for i := 0; i < len(volumes) && err == nil; i++ {
		err = volume.RequireIdle(req.Tx, &volumes[i], "unshelve the server of")
	}
	return cmp.Or(err, volume.HoldAll(req.Tx, volumes, req.Operation.ID))
}
