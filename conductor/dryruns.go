package conductor

import (
	"github.com/ferry/ferry/conductor/lifecycle"
	"github.com/ferry/ferry/conductor/move"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

// handleDryRuns answers the questions that store nothing.
func handleDryRuns(node *rpc.Node, life *lifecycle.Service, moves *move.Service) {
	rpc.Handle(node, wire.PlanServer, life.Plan)
	rpc.Handle(node, wire.DescribeServer, life.Describe)
	rpc.Handle(node, wire.PlanMove, moves.Plan)
	rpc.Handle(node, wire.DescribeMove, moves.Describe)
}
