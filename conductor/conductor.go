// Package conductor owns every change to a server. It admits what the API asks for, runs it as a
// stored operation, and hears the agents' heartbeats. Not for import by other programs.
package conductor

import (
	"context"
	"log/slog"

	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/lifecycle"
	"github.com/ferry/ferry/conductor/move"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

// Run is a conductor until ctx ends. It closes the node, so that no handler outlives it.
func Run(ctx context.Context, cfg config.Config, database *db.DB, node *rpc.Node, log *slog.Logger) error {
	gate := &admission.Gate{DB: database, Runner: runner.New(database, log)}
	agentClient := agents.New(node, cfg.Conductor.ServiceDownTime.Duration)
	placer := placement.New(node, cfg.Scheduler.MaxAttempts)
	life := lifecycle.New(gate, agentClient, placer, cfg)
	moves := move.New(gate, agentClient, placer, cfg)
	beats := &heartbeats{db: database, downTime: cfg.Conductor.ServiceDownTime.Duration, reconcile: life.Reconcile, log: log, alive: ctx}
	defer beats.reconciling.Wait()
	defer node.Close()

	rpc.HandleAction(node, wire.CreateServer, life.Create)
	rpc.HandleAction(node, wire.DeleteServer, life.Delete)
	rpc.HandleAction(node, wire.StartServer, life.Start)
	rpc.HandleAction(node, wire.StopServer, life.Stop)
	rpc.HandleAction(node, wire.MoveServer, moves.Move)
	handleDryRuns(node, life, moves)
	rpc.HandleAction(node, wire.ConfirmResize, moves.Confirm)
	rpc.HandleAction(node, wire.RevertResize, moves.Revert)
	rpc.HandleAction(node, wire.CancelMove, moves.Cancel)
	rpc.HandleAction(node, wire.ReportHost, beats.hear)
	if err := node.Serve(ctx, wire.ConductorQueue); err != nil {
		return err
	}
	log.Info("the conductor is ready")
	gate.Runner.Serve(ctx)
	return nil
}
