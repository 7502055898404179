package conductor

import (
	"cmp"
	"errors"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/fault"
)

// release frees the server or the host operation that a broken operation held. It touches no host. The seals
// keep a second copy from starting, and `ferry doctor --repair` finds out which copy is the guest, as it does
// after the database is restored.
func release(tx *gorm.DB, op operationdb.Operation, cause *fault.Error) error {
	server, err := db.One[serverdb.Server](db.Locked(tx).Select("id", "copy", "vm_state").
		Where("id = ? AND operation_id = ?", op.Subject, op.ID), nil)
	if err != nil {
		return err
	} else if server.ID == "" {
		return tx.Model(&hostdb.Operation{}).Where("uuid = ? AND finished_at IS NULL", op.Subject).
			Updates(&hostdb.Operation{State: hostop.Failed, Outcome: cause.Error(), FinishedAt: new(db.Now())}).Error
	}
	moves := func() *gorm.DB { return tx.Model(&serverdb.Move{}).Where("server_id = ?", server.ID) }
	err = errors.Join(
		moves().Where("status IN ?", cloud.MovesUnderWay).Update("status", cloud.MoveFailed).Error,
		moves().Where("status = ? AND old_copy = ? AND old_copy <> new_copy", cloud.Reverting, server.Copy).
			Update("status", cloud.Reverted).Error,
		moves().Where("status IN ?", []cloud.MoveStatus{cloud.Confirming, cloud.Reverting}).
			Update("status", cloud.MoveFinished).Error,
	)
	undecided, findErr := db.Exists[serverdb.Move](moves().Where("status = ?", cloud.MoveFinished))
	if err := cmp.Or(err, findErr); err != nil {
		return err
	} else if undecided || server.VMState == cloud.Rescued || server.VMState.IsShelved() {
		// The server keeps its state, so a confirm, a revert, an unrescue or an unshelve can be tried again.
		return admission.Release(tx, server)
	}
	server.VMState, server.Fault = cloud.Errored, cause.WithDetail("%s; run `ferry doctor --repair`, then a hard reboot",
		cause)
	return admission.Release(tx, server, "vm_state", "fault")
}
