package volume

import (
	"cmp"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// RequireIdle refuses a change to a locked volume that an operation holds, or from which another is being made. verb
// says what was asked for.
func RequireIdle(tx *gorm.DB, v *volumedb.Volume, verb string) error {
	if err := requireUnheld(v, verb); err != nil {
		return err
	}
	copies, err := volumedb.CopiesOf(tx, v.ID)
	if err != nil || len(copies) == 0 {
		return err
	}
	return refuse(fault.Conflict, v, verb, "%s is still being made from it", copies[0])
}

func requireUnheld(v *volumedb.Volume, verb string) error {
	if v.OperationID != 0 {
		return refuse(fault.Invalid, v, verb, "an operation on it is under way (status %s)", v.Status)
	}
	return nil
}

// RequireStatus refuses a volume that has no data, or whose status is none of those given.
func RequireStatus(v *volumedb.Volume, verb string, allowed ...cloud.VolumeStatus) error {
	if !slices.Contains(allowed, v.Status) {
		return refuse(fault.Invalid, v, verb, "its status is %s, and must be %s", v.Status, allowed[0])
	}
	return requireData(v, verb)
}

func requireData(v *volumedb.Volume, verb string) error {
	if v.LeftIn != nil {
		return refuse(fault.Invalid, v, verb, "its data was left on a dead host")
	} else if !v.HasData() {
		return refuse(fault.Invalid, v, verb, "it was never made")
	}
	return nil
}

// Hold gives a locked volume to an operation, and shows a status meanwhile. "" keeps the present one.
func Hold(tx *gorm.DB, v *volumedb.Volume, operationID int64, status cloud.VolumeStatus) error {
	v.Generation++
	v.OperationID, v.Status, v.Fault = operationID, cmp.Or(status, v.Status), nil
	return volumedb.Update(tx, v, "generation", "operation_id", "status", "fault")
}

// Release frees a locked volume for the next operation, and gives it the status that follows from its row. A copy
// that was still being made is dropped. cause says why the operation failed, or is nil.
func (s *Service) Release(tx *gorm.DB, v *volumedb.Volume, cause *fault.Error) error {
	if err := cmp.Or(s.DropNext(tx, v), dropOtherClaims(tx, v)); err != nil {
		return err
	}
	return letGo(tx, v, settledStatus(v), cause)
}

// letGo is Release for a volume that has no unfinished copy and no claim to give up.
func letGo(tx *gorm.DB, v *volumedb.Volume, status cloud.VolumeStatus, cause *fault.Error) error {
	if v.HasData() || cause != nil {
		v.Fault = cause
	}
	v.OperationID, v.Status, v.CopyingFrom = 0, status, ""
	return volumedb.Update(tx, v, "operation_id", "status", "fault", "copying_from")
}

func settledStatus(v *volumedb.Volume) cloud.VolumeStatus {
	switch {
	case !v.HasData():
		return cloud.VolumeError
	case v.AttachedAt != nil:
		return cloud.VolumeInUse
	case v.ServerID != "":
		return cloud.VolumeReserved
	}
	return cloud.VolumeAvailable
}

// Interrupt releases the volumes and the snapshots of operations that end with no undo. It leaves every attachment
// and every server's hardware as it is, since a guest may have the disk until its host says otherwise.
func (s *Service) Interrupt(tx *gorm.DB, operationIDs []int64, cause *fault.Error) error {
	ids, err := volumedb.HeldBy(tx, operationIDs...)
	for i := 0; i < len(ids) && err == nil; i++ {
		err = s.interrupt(tx, ids[i], cause)
	}
	return err
}

func (s *Service) interrupt(tx *gorm.DB, id string, cause *fault.Error) error {
	v, err := Lock(tx, id)
	if err != nil {
		return err
	}
	op, err := db.One[operationdb.Operation](tx.Select("id", "kind").Where("id = ?", v.OperationID), nil)
	if err := cmp.Or(err, s.Release(tx, &v, cause)); err != nil {
		return err
	}
	switch op.Kind {
	case operation.RetypeVolume.Kind:
		return interruptRetype(tx, op.ID, &v, cause)
	case operation.DeleteVolume.Kind:
		return letGo(tx, &v, cloud.VolumeErrorDeleting, cause)
	case operation.ExtendVolume.Kind:
		return letGo(tx, &v, cloud.VolumeErrorExtending,
			fault.New(cause.Kind, "%s, so the volume may still have its old size; extend it again", cause.Message))
	case operation.DetachVolume.Kind, operation.ForceDetachVolume.Kind:
		// Its owner has asked to keep it, so the server's deletion must not take it along.
		v.DeleteOnTermination = false
		return volumedb.Update(tx, &v, "delete_on_termination")
	}
	return nil
}

// EndForEvacuation ends an attach or a detach whose host is dead. The volume stays attached only if the server's
// stored hardware has it.
func (s *Service) EndForEvacuation(req *admission.Request, op operationdb.Operation) error {
	held, err := db.All[volumedb.Volume](db.Locked(req.Tx).Where("operation_id = ?", op.ID))
	for i := 0; i < len(held) && err == nil; i++ {
		v := &held[i]
		if v.AttachedAt == nil {
			err = Free(req.Tx, v)
		}
		err = cmp.Or(err, s.Release(req.Tx, v, fault.New(fault.Cancelled, "the server was evacuated")))
	}
	return err
}

// LowestFences returns the lowest fence that is still valid for each of the ids that is a volume's or a snapshot's.
func LowestFences(read *gorm.DB, ids []string) (map[string]wire.Fence, error) {
	fences := map[string]wire.Fence{}
	for _, table := range []string{"volumes", "volume_snapshots"} {
		rows, err := db.All[volumedb.Stored](read.Table(table).Select("id", "generation", "operation_id").
			Where("id IN ?", ids))
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			if row.OperationID == 0 {
				row.Generation++
			}
			fences[row.ID] = wire.Fence{Generation: row.Generation}
		}
	}
	return fences, nil
}
