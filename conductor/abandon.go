package conductor

import (
	"cmp"
	"errors"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// release frees what a broken operation held. It touches no host: the seals keep a second copy from
// starting, and `ferry doctor --repair` finds out which is the guest, as it does after a restore.
func release(tx *gorm.DB, op db.Operation, cause *fault.Error) error {
	server, err := db.One[db.Server](db.Locked(tx).Select("id", "copy", "vm_state").Where("id = ? AND operation_id = ?", op.Subject, op.ID), nil)
	if err != nil {
		return err
	} else if server.ID == "" {
		return tx.Model(&db.Upkeep{}).Where("uuid = ? AND finished_at IS NULL", op.Subject).
			Updates(&db.Upkeep{State: cloud.UpkeepFailed, Outcome: cause.Error(), FinishedAt: new(db.Now())}).Error
	}
	moves := func() *gorm.DB { return tx.Model(&db.Move{}).Where("server_id = ?", server.ID) }
	err = errors.Join(
		moves().Where("status IN ?", cloud.MovesUnderWay).Update("status", cloud.MoveFailed).Error,
		moves().Where("status = ? AND old_copy = ?", cloud.Reverting, server.Copy).Update("status", cloud.Reverted).Error,
		moves().Where("status IN ?", []cloud.MoveStatus{cloud.Confirming, cloud.Reverting}).Update("status", cloud.MoveFinished).Error,
	)
	undecided, findErr := db.Exists[db.Move](moves().Where("status = ?", cloud.MoveFinished))
	if err := cmp.Or(err, findErr); err != nil {
		return err
	} else if undecided { // the decision can be asked for again
		return admission.Leave(tx, server)
	}
	server.VMState, server.Fault = cloud.Errored, cause.WithDetail("%s; run `ferry doctor --repair`, then a hard reboot", cause)
	return admission.Leave(tx, server, "vm_state", "fault")
}
