// Package volume makes, changes, attaches and deletes volumes and their snapshots. It also has the parts with which
// operations on servers handle their volumes. A volume's row is locked after its server's. Not for import by other
// programs.
package volume

import (
	"fmt"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// Service admits and runs the operations on volumes.
type Service struct {
	*admission.Gate
	agents *agents.Client
	cfg    config.Config

	cleanup *runner.Workflow[cleanupState]

	create, delete, extend, upload, move, attach, detach, forceDetach, retype *runner.Workflow[state]
}

// New registers the workflows with the gate's runner.
func New(gate *admission.Gate, agents *agents.Client, cfg config.Config) *Service {
	s := &Service{Gate: gate, agents: agents, cfg: cfg}
	s.cleanup = runner.Register(gate.Runner, s.cleanupWorkflow())
	s.create = runner.Register(gate.Runner, s.createWorkflow())
	s.delete = runner.Register(gate.Runner, s.deleteWorkflow())
	s.extend = runner.Register(gate.Runner, s.extendWorkflow())
	s.upload = runner.Register(gate.Runner, s.uploadWorkflow())
	s.move = runner.Register(gate.Runner, s.moveWorkflow())
	s.attach = runner.Register(gate.Runner, s.attachWorkflow())
	s.detach = runner.Register(gate.Runner, s.detachWorkflow())
	s.forceDetach = runner.Register(gate.Runner, s.forceDetachWorkflow())
	s.retype = runner.Register(gate.Runner, s.retypeWorkflow())
	return s
}

// volumeStep makes a volume the subject of a step's tasks.
type volumeStep struct {
	agents.Step
	id         string
	generation int64
}

// Step returns the step through which an operation sends tasks whose subject is a volume or a snapshot that it
// holds. Like any step, it gives each host one task until its run is next updated.
func Step(step agents.Step, v *volumedb.Volume) agents.Step {
	return volumeStep{step, v.ID, v.Generation}
}

func (s volumeStep) Subject() string { return s.id }

func (volumeStep) Lane() operation.Lane { return operation.MainLane }

func (s volumeStep) Fence() wire.Fence {
	fence := s.Step.Fence()
	fence.Generation = s.generation
	return fence
}

// Lock locks and returns a volume or a snapshot.
func Lock(tx *gorm.DB, id string) (volumedb.Volume, error) { return volumedb.Find(db.Locked(tx), id) }

func lockServer(tx *gorm.DB, id string) (serverdb.Server, error) {
	return db.One[serverdb.Server](db.Locked(tx).Where("id = ?", id), db.ErrNoRow)
}

func refAt(id string, at volumedb.Location) wire.VolumeRef {
	return wire.VolumeRef{ID: id, Backend: at.Backend, Copy: at.Copy, Image: at.Image}
}

// RefOf says where the data of a volume lies outside any server.
func RefOf(v *volumedb.Volume) wire.VolumeRef { return refAt(v.ID, v.Location) }

// NextRef names the copy that PlanCopy has chosen.
func NextRef(v *volumedb.Volume) wire.VolumeRef { return refAt(v.ID, v.Next) }

// DiskOf describes an attached volume as its server's disk. The address is in the server's hardware.
func DiskOf(v *volumedb.Volume) vm.Disk {
	return vm.Disk{
		ID: v.AttachmentID, Name: v.Disk, Bytes: v.Bytes(),
		Volume: vm.Volume{ID: v.ID, Backend: v.Backend, Image: v.Image, ReadOnly: v.ReadOnly},
	}
}

func refuse(kind fault.Kind, v *volumedb.Volume, verb, reason string, args ...any) *fault.Error {
	return fault.New(kind, "Cannot %s %s %s: %s.", verb, v.Noun(), v.ID, fmt.Sprintf(reason, args...))
}
