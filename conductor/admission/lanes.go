package admission

import (
	"cmp"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/backupdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
)

// An operation in a background lane does not hold its server. It begins only while the server is idle, and
// takes a generation like any other, so its tasks are ordered after all earlier ones. From then on the
// operations marked BesideBackground run beside it, a delete or an evacuation ends it, and all others are
// refused.

// Background starts a query for the unfinished operations outside the main lane.
func Background(query *gorm.DB) *gorm.DB {
	return query.Model(&operationdb.Operation{}).
		Where("state IN ? AND lane <> ?", operationdb.Unfinished, operation.MainLane)
}

// StartInBackground stores an operation in its descriptor's lane. The server stays free for the operations
// that may run beside it.
func StartInBackground[S any](req *Request, w *runner.Workflow[S], op *operation.Operation, state S) (err error) {
	req.Server.Generation++
	row := req.NewOperation()
	row.Action, row.Lane, row.Generation = op.Action, op.Lane, req.Server.Generation
	req.Operation, err = runner.Start(req.Tx, req.gate.Runner, w, row, state)
	if err != nil {
		return err
	}
	return db.Update(req.Tx, &req.Server, "generation")
}

// SupersedeAll ends the server's operations in every lane. The caller's operation takes their place, and must
// clean up after them.
func (req *Request) SupersedeAll(cause *fault.Error) error {
	var ids []int64
	err := Background(req.Tx).Where("subject = ?", req.Server.ID).Pluck("id", &ids).Error
	if req.Server.OperationID != 0 {
		ids = append(ids, req.Server.OperationID)
	}
	for _, id := range ids {
		if err == nil {
			err = runner.Supersede(req.Tx, id, cause)
		}
	}
	if err != nil || len(ids) == 0 {
		return err
	}
	return cmp.Or(backupdb.FailUnfinished(req.Tx, req.Server.ID, cause), images.DiscardAbandoned(req.Tx),
		req.gate.Superseded(req.Tx, ids, cause))
}
