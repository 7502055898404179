package conductor

import (
	"cmp"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/volume"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

func (s *services) addVolumes() {
	s.volumes = volume.New(s.gate, s.agents, s.cfg)
	s.gate.Superseded = s.volumes.Interrupt
	s.gate.Runner.Abandoned = func(tx *gorm.DB, op operationdb.Operation, cause *fault.Error) error {
		return cmp.Or(release(tx, op, cause), s.volumes.Interrupt(tx, []int64{op.ID}, cause))
	}
	for _, op := range []*operation.Operation{operation.AttachVolume, operation.DetachVolume} {
		s.evacuations.OnSupersede(op.Kind, s.volumes.EndForEvacuation)
	}
	s.evacuations.Undone = s.volumes.ResumeForgetting
	s.evacuations.OnSupersede(operation.RetypeVolume.Kind, s.volumes.EndRetypeForEvacuation)
	rpc.HandleAction(s.node, wire.RetypeVolume, s.volumes.Retype)
	rpc.HandleAction(s.node, wire.AddVolume, s.volumes.Create)
	rpc.HandleAction(s.node, wire.RemoveVolume, s.volumes.Delete)
	rpc.HandleAction(s.node, wire.ExtendVolume, s.volumes.Extend)
	rpc.HandleAction(s.node, wire.MoveVolume, s.volumes.Move)
	rpc.HandleAction(s.node, wire.SaveVolumeImage, s.volumes.SaveImage)
	rpc.HandleAction(s.node, wire.AddAttachment, s.volumes.Attach)
	rpc.HandleAction(s.node, wire.RemoveAttachment, s.volumes.Detach)
	rpc.HandleAction(s.node, wire.AddVolumeSnapshot, s.volumes.Snapshot)
	rpc.HandleAction(s.node, wire.RemoveVolumeSnapshot, s.volumes.DeleteSnapshot)
}
