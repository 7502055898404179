package conductor

import (
	"cmp"

	"gorm.io/gorm"

	"github.com/ferry/ferry/compute/volume"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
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
}
