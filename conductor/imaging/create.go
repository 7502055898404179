package imaging

import (
	"context"
	"errors"
	"maps"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/conductor/volume"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// Service admits and runs createImage and createBackup.
type Service struct {
	gate      *admission.Gate
	saver     Saver
	volumes   *volume.Service
	workflow  *runner.Workflow[state]
	ofVolumes *runner.Workflow[volumesState]
}

// state is the stored state of either action.
type state struct {
	Source    Source         `json:"source"`
	ImageID   string         `json:"image_id"`
	ProjectID string         `json:"project_id"`
	Rotation  *wire.Rotation `json:"rotation,omitempty"`
}

type run = runner.Run[state]

// New registers the workflow with the gate's runner.
func New(gate *admission.Gate, agents *agents.Client, volumes *volume.Service) *Service {
	s := &Service{gate: gate, saver: Saver{DB: gate.DB, Agents: agents}, volumes: volumes}
	s.ofVolumes = runner.Register(gate.Runner, s.volumesWorkflow())
	s.workflow = runner.Register(gate.Runner, &runner.Workflow[state]{
		Kind: operation.CreateImage.Kind,
		Steps: []runner.Step[state]{{
			Name: operation.StepUploadImage,
			Host: func(state *state) string { return state.Source.Host },
			Do: func(ctx context.Context, run *run) error {
				return s.saver.Save(ctx, run, run.State.Source, run.State.ImageID)
			},
			Undo: func(ctx context.Context, run *run) error { return s.saver.Abort(ctx, run, run.State.Source) },
		}},
		Done: finish,
		Undone: func(tx *gorm.DB, run *run) (bool, error) {
			return false, errors.Join(admission.Release(tx, serverdb.Server{ID: run.Subject()}),
				images.Discard(tx, run.State.ImageID))
		},
	})
	return s
}

// Create admits the making of an image. As in Nova, a server's lock does not prevent it.
func (s *Service) Create(ctx context.Context, request wire.ImageRequest) error {
	op, rotation := operation.CreateImage, request.Rotation
	spec := Spec{ID: request.ImageID, Name: request.Name, Properties: map[string]string{}}
	maps.Copy(spec.Properties, request.Metadata)
	if rotation != nil {
		op = operation.CreateBackupImage
		for key, value := range backupProperties(request.ServerID, rotation.Type) {
			if given, set := spec.Properties[key]; set && given != value {
				return fault.New(fault.Invalid, "The metadata may not set %s, by which backups are rotated.", key)
			}
			spec.Properties[key] = value
		}
	}
	return s.gate.AdmitEvenLocked(ctx, request.ServerRequest, func(req *admission.Request) error {
		server := &req.Server
		if err := req.Require(op); err != nil {
			return err
		}
		if server.Flavor.RootOnVolume && rotation != nil {
			return fault.New(fault.Invalid,
				"Backup is not supported for volume-backed instances. Use createImage, or `ferry backup create`.")
		} else if server.Flavor.RootOnVolume {
			return s.startOfVolumes(req, spec)
		}
		if rotation != nil && rotation.Keep == 0 { // The new image would be deleted with the others.
			return errors.Join(rotate(req.Tx, server.ProjectID, server.ID, *rotation), req.Record(op.Action))
		}
		if err := Begin(req, spec); err != nil {
			return err
		}
		return admission.Start(req, s.workflow, op, state{
			Source:  Source{Host: server.Host, Copy: server.Copy, Disk: vm.RootDisk},
			ImageID: spec.ID, ProjectID: server.ProjectID, Rotation: rotation,
		})
	})
}

// finish frees the server in the transaction that activates the image, so a client that has waited for the image
// finds the server idle. No older backup is deleted unless the new one exists.
func finish(tx *gorm.DB, run *run) error {
	if err := admission.Release(tx, serverdb.Server{ID: run.Subject()}); err != nil {
		return err
	}
	_, err := images.Activate(tx, run.State.ImageID)
	if errors.Is(err, images.ErrDeleted) {
		return nil
	} else if err != nil || run.State.Rotation == nil {
		return err
	}
	return rotate(tx, run.State.ProjectID, run.Subject(), *run.State.Rotation)
}

func backupProperties(serverID, backupType string) map[string]string {
	return map[string]string{typeProperty: "backup", serverProperty: serverID, backupTypeProperty: backupType}
}

// rotate deletes a server's oldest backup images of one type, except those that are protected.
func rotate(tx *gorm.DB, projectID, serverID string, rotation wire.Rotation) error {
	backups, err := images.Matching(tx, projectID, backupProperties(serverID, rotation.Type))
	if err != nil {
		return err
	}
	var excess []string
	for _, image := range backups[min(rotation.Keep, len(backups)):] {
		if !image.Protected {
			excess = append(excess, image.ID)
		}
	}
	return images.Discard(tx, excess...)
}
