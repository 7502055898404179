package admission

import (
	"context"
	"slices"
	"time"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/internal/backoff"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
)

// waitingPause keeps a request that waits for its server from asking the database too often.
const waitingPause = 20 * time.Millisecond

// ShortKinds are the kinds of the operations on a server's devices that are worth waiting for.
var ShortKinds = []string{
	operation.AttachVolume.Kind, operation.DetachVolume.Kind, operation.ExtendVolume.Kind, operation.CreateVolume.Kind,
	operation.AttachInterface.Kind, operation.DetachInterface.Kind, operation.SwitchInterface.Kind,
}

// AdmitInTurn is AdmitEvenLocked for a change to a server's devices. Clients ask for several at once, as Nova allows,
// so a request that is refused during another's operation waits a while for that to end.
func (g *Gate) AdmitInTurn(
	ctx context.Context, r wire.ServerRequest, patience time.Duration, admit func(*Request) error,
) error {
	giveUp := time.Now().Add(patience)
	for {
		ended, mayPass := g.Runner.NextEnd(), false
		err := g.AdmitEvenLocked(ctx, r, func(req *Request) error {
			err := admit(req)
			if fault.Is(err, fault.Conflict) || fault.Is(err, fault.Invalid) {
				mayPass = req.isBusyWithDevice()
			}
			return err
		})
		if !mayPass || time.Now().After(giveUp) || pause(ctx, ended) != nil {
			return err
		}
	}
}

// isBusyWithDevice is false if it cannot tell, and the request's refusal then stands.
func (req *Request) isBusyWithDevice() bool {
	busy, _ := db.Exists[operationdb.Operation](req.Tx.Where("subject = ? AND state IN ? AND kind IN ? AND id <> ?",
		req.Server.ID, operationdb.Unfinished, ShortKinds, req.Operation.ID))
	return busy
}

// AwaitOwn returns the operation that this request has begun on a server, once it has ended or the deadline has passed.
func (g *Gate) AwaitOwn(ctx context.Context, serverID string, deadline time.Time) (operationdb.Operation, error) {
	for {
		ended := g.Runner.NextEnd()
		op, err := db.One[operationdb.Operation](
			g.DB.Read(ctx).Where("subject = ? AND request_id = ?", serverID, requestid.From(ctx)), nil)
		if err != nil || !slices.Contains(operationdb.Unfinished, op.State) || time.Now().After(deadline) {
			return op, err
		} else if err := pause(ctx, ended); err != nil {
			return op, err
		}
	}
}

func pause(ctx context.Context, ended <-chan struct{}) error {
	select {
	case <-ended:
	case <-time.After(10 * waitingPause): // Another conductor may be running it.
	}
	return backoff.Sleep(ctx, waitingPause)
}
