package imaging

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/conductor/volume"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/demand"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// The image of a server that boots from a volume has no file. As in Nova, its block device mappings name a snapshot of
// each of the server's volumes.

// volumesState is the stored state of the making of such an image.
type volumesState struct {
	Host      string   `json:"host"`
	ImageID   string   `json:"image_id"`
	Snapshots []string `json:"snapshots"`
}

type volumesRun = runner.Run[volumesState]

// snapshotMapping is a block device mapping as Nova writes it into an image.
type snapshotMapping struct {
	BootIndex           *int   `json:"boot_index"`
	Source              string `json:"source_type"`
	Destination         string `json:"destination_type"`
	SnapshotID          string `json:"snapshot_id"`
	SizeGiB             int64  `json:"volume_size"`
	Device              string `json:"device_name"`
	Tag                 string `json:"tag,omitempty"`
	DeleteOnTermination bool   `json:"delete_on_termination"`
}

func (s *Service) startOfVolumes(req *admission.Request, spec Spec) error {
	server := &req.Server
	properties, err := serverdb.Properties(req.Tx, server.Image.PropertySet, server.Image.Properties)
	if err != nil {
		return err
	} else if server.Running && (demand.RequiresQuiesce(properties) || demand.RequiresQuiesce(spec.Properties)) {
		return fault.New(fault.Conflict, "Instance %s has os_require_quiesce, and its filesystems are not frozen for "+
			"the snapshots of its volumes. Stop it first.", server.ID)
	}
	for _, key := range cloud.MappingProperties {
		if _, set := spec.Properties[key]; set {
			return fault.New(fault.Invalid, "The metadata may not set %s, which is to describe the snapshots.", key)
		}
	}
	snapshots, err := insertSnapshots(req, &spec)
	if err != nil {
		return err
	}
	state := volumesState{Host: server.Host, ImageID: spec.ID}
	for _, snapshot := range snapshots {
		state.Snapshots = append(state.Snapshots, snapshot.ID)
	}
	if err := Begin(req, spec); err != nil {
		return err
	} else if err := admission.Start(req, s.ofVolumes, operation.CreateImageOfVolumes, state); err != nil {
		return err
	}
	return volume.HoldAll(req.Tx, snapshots, req.Operation.ID)
}

// insertSnapshots stores a snapshot of each of the server's volumes, and describes them in the image's properties.
func insertSnapshots(req *admission.Request, spec *Spec) (snapshots []volumedb.Volume, err error) {
	var mappings []snapshotMapping
	name := fmt.Sprintf("%.*s", cloud.MaxNameLength, "snapshot for "+spec.Name)
	err = volume.EachOf(req.Tx, req.Server.ID, func(v *volumedb.Volume) error {
		snapshot, err := volume.InsertSnapshot(req.Tx, v, wire.NewVolumeSnapshot{
			VolumeRequest: wire.VolumeRequest{Caller: req.Caller, ID: uuid.NewString()}, Name: &name, Force: true,
		})
		mapping := snapshotMapping{
			Source: "snapshot", Destination: "volume", SnapshotID: snapshot.ID, SizeGiB: v.SizeGiB, Device: v.Device,
			Tag: v.Tag, DeleteOnTermination: v.DeleteOnTermination,
		}
		if v.Disk == vm.RootDisk {
			mapping.BootIndex, spec.Properties[cloud.RootDeviceProperty] = new(0), v.Device
		}
		snapshots, mappings = append(snapshots, snapshot), append(mappings, mapping)
		return err
	})
	slices.SortFunc(mappings, func(a, b snapshotMapping) int {
		return cmp.Or(cmp.Compare(*cmp.Or(a.BootIndex, new(1)), *cmp.Or(b.BootIndex, new(1))),
			cmp.Compare(a.Device, b.Device))
	})
	encoded, encodeErr := json.Marshal(mappings)
	spec.Properties[cloud.MappingsProperty], spec.Properties[cloud.MappingsV2Property] = string(encoded), "True"
	return snapshots, cmp.Or(err, encodeErr)
}

func (s *Service) volumesWorkflow() *runner.Workflow[volumesState] {
	end := func(tx *gorm.DB, run *volumesRun, keep bool) error {
		err := admission.Release(tx, serverdb.Server{ID: run.Subject()})
		for i := 0; i < len(run.State.Snapshots) && err == nil; i++ {
			var snapshot volumedb.Volume
			if snapshot, err = volume.Lock(tx, run.State.Snapshots[i]); err == nil {
				err = s.volumes.Dispose(tx, &snapshot, !keep)
			}
		}
		return err
	}
	return &runner.Workflow[volumesState]{
		Kind: operation.CreateImageOfVolumes.Kind,
		Steps: []runner.Step[volumesState]{{
			Name: operation.StepSnapshotVolumes, Host: func(state *volumesState) string { return state.Host },
			Do: func(ctx context.Context, run *volumesRun) (err error) {
				for i := 0; i < len(run.State.Snapshots) && err == nil; i++ {
					err = volume.Make(ctx, s.volumes, run, run.State.Snapshots[i], "")
				}
				return err
			},
		}},
		Done: func(tx *gorm.DB, run *volumesRun) error {
			err := images.ActivateWithoutFile(tx, run.State.ImageID)
			if errors.Is(err, images.ErrDeleted) {
				return end(tx, run, false)
			}
			return cmp.Or(err, end(tx, run, true))
		},
		Undone: func(tx *gorm.DB, run *volumesRun) (bool, error) {
			return false, cmp.Or(end(tx, run, false), images.Discard(tx, run.State.ImageID))
		},
	}
}
