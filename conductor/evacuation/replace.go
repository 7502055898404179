package evacuation

import (
	"context"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// Replacement gives an evacuated server other disks than its own or its image's.
type Replacement struct {
	// Operation is what the server's history shows.
	Operation *operation.Operation
	// Plan sets the server's new image, and describes its new copy. It is given the server's present machine.
	Plan func(*serverdb.Server, vm.Machine) (wire.NewCopy, error)
	// Admitted, if set, runs in the transaction that stores the operation.
	Admitted func(*admission.Request) error
}

// Replace admits an evacuation that gives up the server's disks for those of the replacement.
func (s *Service) Replace(ctx context.Context, request wire.ServerRequest, replacement Replacement) error {
	return s.evacuate(ctx, wire.EvacuationRequest{ServerRequest: request, LoseDisks: true}, replacement)
}

// apply changes a plan to the replacement's image and copy, and returns the server as it is to be.
func (r Replacement) apply(plan *evacuationPlan, server serverdb.Server) (*serverdb.Server, error) {
	server.Flavor = plan.Old.Flavor
	fresh, err := r.Plan(&server, plan.Machine)
	plan.Image, plan.Machine = server.Image, fresh.Machine
	plan.New.Flavor, plan.New.Holds = server.Flavor, server.Flavor.Needs(server.Image.Base)
	plan.WasRunning = plan.WasRunning || server.VMState == cloud.Errored
	fresh.Machine = vm.Machine{}
	plan.Replacement = &fresh
	return &server, err
}

// OnSupersede has drop called when an evacuation takes the place of an operation of the given kind, in the same
// transaction. Call it before the conductor takes requests.
func (s *Service) OnSupersede(kind string, drop func(*admission.Request, operationdb.Operation) error) {
	s.drops[kind] = drop
}

// dropUnfinished clears away what the server's present operation would have.
func (s *Service) dropUnfinished(req *admission.Request, op operationdb.Operation) error {
	drop := s.drops[op.Kind]
	if drop == nil {
		return nil
	}
	op, err := db.One[operationdb.Operation](req.Tx.Where("id = ?", op.ID), db.ErrNoRow)
	if err != nil {
		return err
	}
	return drop(req, op)
}
