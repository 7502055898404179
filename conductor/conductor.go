// Package conductor owns every change to a server. It admits what the API asks for, runs it as a stored
// operation, and records the agents' heartbeats. Not for import by other programs.
package conductor

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/adoption"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/cleanup"
	"github.com/ferry/ferry/conductor/doctor"
	"github.com/ferry/ferry/conductor/evacuation"
	"github.com/ferry/ferry/conductor/fencing"
	"github.com/ferry/ferry/conductor/hostjobs"
	"github.com/ferry/ferry/conductor/lifecycle"
	"github.com/ferry/ferry/conductor/maintenance"
	"github.com/ferry/ferry/conductor/move"
	"github.com/ferry/ferry/conductor/ovn"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/conductor/rebuild"
	"github.com/ferry/ferry/conductor/retention"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/conductor/volume"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/monitor"
	"github.com/ferry/ferry/internal/panics"
	"github.com/ferry/ferry/internal/wakeup"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
)

// services are the parts on which each family of operations is built.
type services struct {
	cfg         config.Config
	node        *rpc.Node
	log         *slog.Logger
	gate        *admission.Gate
	agents      *agents.Client
	placer      *placement.Placer
	cleanups    *cleanup.Service
	lifecycles  *lifecycle.Service
	moves       *move.Service
	evacuations *evacuation.Service
	doctors     *doctor.Service
	rebuilds    *rebuild.Service
	fences      *fencing.Service
	volumes     *volume.Service
	ovn         *ovn.Service
	// loops run for as long as the conductor does.
	loops []func(context.Context)
}

// Run runs a conductor until ctx ends. It closes the node, so that no handler outlives it. Only tests pass an
// interceptor.
func Run(
	ctx context.Context, cfg config.Config, database *db.DB,
	node *rpc.Node, log *slog.Logger, interceptors ...runner.Interceptor,
) error {
	if err := networks.SyncFlat(ctx, database, cfg.Network); err != nil {
		node.Close()
		return fmt.Errorf("store network.flat: %w", err)
	}
	gate := &admission.Gate{DB: database, Runner: runner.New(database, log)}
	for _, interceptor := range interceptors {
		gate.Runner.Interceptor = interceptor
	}
	agentClient := agents.New(node, database, cfg)
	placer := placement.New(node, cfg.Scheduler.MaxAttempts)
	cleanups := cleanup.New(database, gate.Runner, agentClient)
	lifecycles := lifecycle.New(gate, agentClient, placer, cleanups, cfg)
	moves := move.New(gate, agentClient, placer, cleanups, cfg)
	jobs := hostjobs.New(cfg, database, node)
	moves.RunScriptsWith(jobs)
	hostOps := maintenance.New(moves, node, agentClient, jobs, cfg, log)
	doctors := doctor.New(gate, agentClient, cleanups, placer, cfg, lifecycles.Reconcile)
	beats := &heartbeats{
		db:        database,
		downTime:  cfg.Conductor.ServiceDownTime.Duration,
		reconcile: lifecycles.Reconcile,
		log:       log,
		alive:     ctx,
		received:  wakeup.New(),
	}
	defer beats.reconciling.Wait()
	defer node.Close()

	s := &services{
		cfg: cfg, node: node, log: log, gate: gate, agents: agentClient, placer: placer, cleanups: cleanups,
		lifecycles: lifecycles, moves: moves, doctors: doctors,
		evacuations: evacuation.New(gate, agentClient, placer, cleanups, cfg),
	}
	s.addNetworks()
	s.addInterfaces()
	s.addVolumes()
	hostOps.MoveVolumesWith(s.volumes)
	doctors.RepairVolumesWith(s.volumes)
	s.addSnapshots()
	s.addImages()
	s.addRebuilds()
	s.addBackups()
	s.addStandbys()
	s.addFencing()
	s.addFailover()
	rpc.HandleAction(node, wire.CreateServer, lifecycles.Create)
	rpc.HandleAction(node, wire.DeleteServer, lifecycles.Delete)
	rpc.HandleAction(node, wire.StartServer, lifecycles.Start)
	rpc.HandleAction(node, wire.StopServer, lifecycles.Stop)
	rpc.HandleAction(node, wire.RebootServer, lifecycles.Reboot)
	rpc.HandleAction(node, wire.RunSimpleOperation, lifecycles.RunSimple)
	rpc.HandleAction(node, wire.UpdateServer, lifecycles.Update)
	rpc.Handle(node, wire.EditMetadata, lifecycles.EditMetadata)
	rpc.Handle(node, wire.EditTags, lifecycles.EditTags)
	rpc.HandleAction(node, wire.LockServer, lifecycles.Lock)
	rpc.HandleAction(node, wire.ResetState, lifecycles.ResetState)
	rpc.HandleAction(node, wire.MoveServer, moves.Move)
	rpc.HandleAction(node, wire.MigrateLive, moves.Move)
	rpc.HandleAction(node, wire.ForceMigration, moves.Force)
	handleDryRuns(node, lifecycles, moves)
	rpc.HandleAction(node, wire.ConfirmResize, moves.Confirm)
	rpc.HandleAction(node, wire.RevertResize, moves.Revert)
	rpc.HandleAction(node, wire.ConfirmWithOptions, moves.ConfirmWithOptions)
	rpc.HandleAction(node, wire.RevertWithOptions, moves.RevertWithOptions)
	rpc.HandleAction(node, wire.CancelMove, moves.Cancel)
	rpc.HandleAction(node, wire.EvacuateServer, s.evacuations.Evacuate)
	rpc.Handle(node, wire.AdoptDomains, adoption.New(gate, agentClient, cleanups).Adopt)
	rpc.Handle(node, wire.PlanHostOperation, hostOps.Plan)
	rpc.Handle(node, wire.StartHostOperation, hostOps.Start)
	rpc.HandleAction(node, wire.ChangeHostOperation, hostOps.Change)
	rpc.HandleAction(node, wire.ReportHost, beats.handleReport)
	rpc.HandleAction(node, wire.Heartbeat, beats.handleHeartbeat)
	rpc.Handle(node, wire.RunDoctor, doctors.Examine)
	rpc.Handle(node, wire.Rejoin, func(ctx context.Context, request wire.RejoinRequest) (wire.RejoinReply, error) {
		defer agentClient.Resend(request.Host)
		return lowestFences(database.Read(ctx), request)
	})
	rpc.HandleAction(node, wire.TakeOver, func(context.Context, wire.None) error {
		gate.Runner.Wake()
		return nil
	})
	if err := node.Serve(ctx, wire.ConductorQueue); err != nil {
		return err
	}
	monitor.Of(ctx).Started()
	log.Info("the conductor is ready")
	var loops sync.WaitGroup
	defer loops.Wait()
	startLoop := func(loop func()) { loops.Go(func() { panics.Restart(ctx, log, loop) }) }
	startLoop(func() { moves.RunAutoConfirm(ctx, log) })
	startLoop(func() { beats.runStore(ctx) })
	startLoop(func() { retention.Run(ctx, database, cfg.Database.KeepHistory.Duration, doctors.WithoutCopies, log) })
	for _, loop := range s.loops {
		startLoop(func() { loop(ctx) })
	}
	runUntilHandedOver(ctx, gate.Runner, node)
	return nil
}

// runUntilHandedOver runs operations until ctx ends. It then stops taking requests, gives up its leases, and
// wakes another conductor to take them over, in that order.
func runUntilHandedOver(ctx context.Context, r *runner.Runner, node *rpc.Node) {
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, func() {
		node.Close()
		stop()
	})
	r.Serve(running)
	castCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	// If this message is lost, the other conductors find the operations at their next sweep.
	_ = rpc.Cast(castCtx, node, wire.ConductorQueue, wire.TakeOver, wire.None{})
}

// handleDryRuns registers the requests that only plan or describe, and store nothing.
func handleDryRuns(node *rpc.Node, lifecycles *lifecycle.Service, moves *move.Service) {
	rpc.Handle(node, wire.PlanServer, lifecycles.Plan)
	rpc.Handle(node, wire.DescribeServer, lifecycles.Describe)
	rpc.Handle(node, wire.PlanMove, moves.Plan)
	rpc.Handle(node, wire.PlanLiveMigration, moves.Plan)
	rpc.Handle(node, wire.PlanRevert, moves.PlanRevert)
	rpc.Handle(node, wire.DescribeMove, moves.Describe)
}
