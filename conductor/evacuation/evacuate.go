// Package evacuation restarts the servers of a dead host on other hosts. Not for import by other programs.
package evacuation

import (
	"cmp"
	"context"
	"errors"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/cleanup"
	"github.com/ferry/ferry/conductor/move/endpoint"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/conductor/repin"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/conductor/snapshot"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// askTimeout keeps one host that hangs from using up the whole of a request's time.
const askTimeout = 8 * time.Second

// Service admits and runs evacuations.
type Service struct {
	*admission.Gate
	agents   *agents.Client
	placer   *placement.Placer
	cleanup  *cleanup.Service
	cfg      config.Config
	workflow *runner.Workflow[evacuationState]
	// drops has the functions that OnSupersede was given, by the kind of operation.
	drops map[string]func(*admission.Request, operationdb.Operation) error
}

// New registers the workflow with the gate's runner.
func New(
	gate *admission.Gate, agents *agents.Client, placer *placement.Placer, cleanups *cleanup.Service, cfg config.Config,
) *Service {
	s := &Service{Gate: gate, agents: agents, placer: placer, cleanup: cleanups, cfg: cfg}
	s.drops = map[string]func(*admission.Request, operationdb.Operation) error{}
	s.workflow = runner.Register(gate.Runner, s.evacuationWorkflow())
	return s
}

// evacuationState is the stored state of an evacuation. Here Pair.Shared means that the server keeps its
// disks.
type evacuationState struct {
	endpoint.Pair
	Image   cloud.Image  `json:"image"`
	Machine vm.Machine   `json:"machine"`
	Running bool         `json:"running"`
	Repin   repin.Record `json:"repin,omitzero"`
	// Replacement, if set, says how to fill the new disks. Image is then new to the server.
	Replacement *wire.NewCopy `json:"replacement,omitempty"`
	// Donor, if set, sends the base to Peer.
	Donor string    `json:"donor,omitempty"`
	Peer  wire.Peer `json:"peer,omitzero"`
}

// OneHost is always false. Even if the copy left behind is on the destination, the guest does not run on it,
// so the destination can be written off.
func (*evacuationState) OneHost() bool { return false }

type evacuationRun = runner.Run[evacuationState]

// evacuationPlan is made without a lock, so it holds only for one generation of its server.
type evacuationPlan struct {
	evacuationState
	position   endpoint.Position
	placement  wire.Placement
	generation int64
}

// Evacuate admits the restart of a server whose host is dead, even in the middle of another operation.
func (s *Service) Evacuate(ctx context.Context, request wire.EvacuationRequest) error {
	return s.evacuate(ctx, request, Replacement{Operation: operation.Evacuate})
}

func (s *Service) evacuate(ctx context.Context, request wire.EvacuationRequest, replacement Replacement) error {
	var plan *evacuationPlan
	err := s.Preview(ctx, request.ServerRequest, func(req *admission.Request) (err error) {
		plan, err = s.planEvacuation(req, request, replacement)
		return err
	})
	if err != nil || plan == nil {
		return err
	}
	return s.placer.Place(ctx, plan.placement, func(offer placement.Offer) (err error) {
		if err := s.requireDisksAt(ctx, offer.Host, request, plan.position); err != nil {
			return err
		}
		if plan.Replacement == nil {
			plan.Donor, err = s.findDonor(ctx, offer.Host, plan.Image)
		}
		if err != nil {
			return err
		}
		return s.Admit(ctx, request.ServerRequest, func(req *admission.Request) error {
			now, err := endpoint.PositionOf(req.Tx, db.Locked, &req.Server)
			if err := cmp.Or(err, endpoint.RequireUnchanged(&req.Server, plan.generation)); err != nil {
				return err
			} else if !now.SameAs(plan.position) {
				return endpoint.ErrChanged(&req.Server)
			}
			if _, err := requireDead(req.Tx, now.DeadHost); err != nil {
				return err
			}
			if err := s.closeOpenWork(req, now); err != nil {
				return err
			}
			err = s.beginEvacuation(req, replacement.Operation, plan.evacuationState, offer)
			if err != nil || replacement.Admitted == nil {
				return err
			}
			return replacement.Admitted(req)
		})
	})
}

// requireDead locks the host's row, so an agent that comes back is either seen to be alive here, or finds
// that its server has been evacuated.
func requireDead(tx *gorm.DB, name string) (hostdb.Host, error) {
	host, err := hosts.Get(db.Locked(tx), name)
	switch {
	case err != nil:
	case !host.ForcedDown:
		err = fault.New(fault.Invalid,
			"Host %s has not been forced down, and a server whose host is up needs no evacuation. "+
				"If it is dead, make sure that it is powered off, then run `ferry host force-down %[1]s`.", host.Name)
	case host.Alive:
		err = fault.New(fault.Invalid,
			"Host %s is forced down, but its agent has reported within conductor.service_down_time. "+
				"Make sure that it is powered off, and ask again after that time.", host.Name)
	}
	return host, err
}

func (s *Service) planEvacuation(
	req *admission.Request, request wire.EvacuationRequest, replacement Replacement,
) (_ *evacuationPlan, err error) {
	server, plan := &req.Server, &evacuationPlan{generation: req.Server.Generation}
	switch {
	case server.VMState == cloud.Building:
		return nil, fault.New(
			fault.Conflict,
			"Cannot 'evacuate' instance %s while its status is BUILD. A build goes to another host once its own is forced down.",
			server.ID,
		)
	case server.VMState.IsShelved():
		return nil, fault.New(fault.Conflict,
			"Cannot '%s' instance %s while its status is %s. An unshelve starts it on a host that is up.",
			replacement.Operation.Action, server.ID, server.Status())
	case server.Host == "" || server.TaskState == cloud.Deleting:
		return nil, fault.New(fault.Conflict, "Cannot 'evacuate' instance %s, which has no guest or is being deleted.",
			server.ID)
	}
	plan.position, err = endpoint.PositionOf(req.Tx, func(query *gorm.DB) *gorm.DB { return query }, server)
	if err != nil {
		return nil, err
	}
	dead, err := requireDead(req.Tx, plan.position.DeadHost)
	if err != nil {
		return nil, err
	}
	at := plan.position.Guest
	plan.Pair = endpoint.Pair{Old: at, New: at, Shared: !request.LoseDisks, WasRunning: plan.position.Running}
	plan.Image = server.Image
	plan.Machine, err = serverdb.MachineOf(req.Tx, server, at.Flavor)
	if err != nil {
		return nil, err
	} else if replacement.Plan != nil {
		server, err = replacement.apply(plan, *server)
		if err != nil {
			return nil, err
		}
	} else if request.LoseDisks && plan.Machine.Hardware.Adopted != nil {
		return nil, fault.New(fault.Invalid,
			"Instance %s was adopted, so there is no image to build it from. Only its host, or its disks, can bring it back.",
			server.ID)
	}
	plan.Machine = plan.Machine.WithSeed(func(seed *vm.Seed) { seed.AdminPass = request.AdminPass })
	place, err := placement.ForMove(req.Tx, server, plan.New.Flavor)
	place.Source = &wire.Source{Host: dead.Name, Held: at.Holds, Stay: wire.StayNever}
	place.Require(plan.Machine)
	if plan.Replacement != nil {
		place.Traits = hosttrait.Set(append(place.Traits, plan.Replacement.AgentNeeds()...))
	}
	place.Zone = dead.ZoneOr(s.cfg.Scheduler.DefaultZone)
	if request.Host != "" && err == nil {
		place.Host, place.Zone = request.Host, server.RequestedZone
		_, err = hosts.Get(req.Tx, request.Host)
	}
	plan.placement = place
	return plan, fault.AsInvalid(err)
}

func askWithTimeout[Query, Reply any](
	ctx context.Context, s *Service, host string, question wire.Method[Query, Reply], query Query,
) (Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	return agents.Ask(ctx, s.agents, host, question, query)
}

func (s *Service) requireDisksAt(
	ctx context.Context, host string, request wire.EvacuationRequest, pos endpoint.Position,
) error {
	if request.LoseDisks {
		return nil
	}
	sees, err := askWithTimeout(ctx, s, host, wire.FindDisks, wire.CopyQuery{
		GuestQuery: wire.GuestQuery{ServerID: request.ServerID}, CopyRef: pos.Guest.Ref(),
	})
	if sees || ctx.Err() != nil {
		return err
	} else if err != nil {
		const reason = "cannot open the server's disks yet (NFS holds them until the dead host's lease ends, usually after 90 s: ask again)"
		return &ledger.Denial{Summary: reason, Reason: reason + ": " + err.Error()}
	}
	otherwise := "`ferry server evacuate --lose-disks` builds it afresh from its image"
	if pos.FinalStatus == cloud.Confirmed && pos.Move.Status != cloud.Confirming && !pos.Stacked() {
		otherwise = "`ferry server revert` brings back the disks from before the move; " + otherwise
	}
	reason := "does not see the server's disks (" + otherwise + ")"
	return &ledger.Denial{Summary: reason, Reason: reason}
}

func (s *Service) beginEvacuation(
	req *admission.Request, op *operation.Operation, state evacuationState, offer placement.Offer,
) error {
	oldClaim := ledger.Claim{ServerID: req.Server.ID, Host: state.Old.Host, Holds: state.Old.Holds}
	err := errors.Join(ledger.Set(req.Tx, oldClaim), offer.Claim(req.Tx, req.Server.ID))
	if err != nil {
		return err
	}
	state.New.Host, state.New.Copy = offer.Host, vm.CopyID(req.Server.Generation+1, 1)
	state.Machine = state.Machine.InZone(cmp.Or(offer.Zone, s.cfg.Scheduler.DefaultZone))
	return endpoint.Start(req, s.workflow, op, &state, cloud.Evacuation)
}

func (s *Service) evacuationWorkflow() *runner.Workflow[evacuationState] {
	destination := func(state *evacuationState) string { return state.New.Host }
	merge := func(ctx context.Context, run *evacuationRun) error {
		return endpoint.MergeLayers(ctx, s.agents, run, run.State.New)
	}
	undoRebuild := func(ctx context.Context, run *evacuationRun) error {
		if err := endpoint.SealOrWriteOff(ctx, s.agents, run, run.State.New); err != nil {
			return err
		}
		task := cleanup.Task{
			Host:       run.State.New.Host,
			RetireArgs: wire.RetireArgs{DiscardArgs: run.State.New.DiscardArgs(), Keep: wire.KeepIfItRan},
		}
		return run.Update(ctx, func(tx *gorm.DB, run *evacuationRun) error {
			return s.cleanup.Schedule(tx, run.Operation, task)
		})
	}
	return &runner.Workflow[evacuationState]{
		Kind: operation.Evacuate.Kind,
		Steps: append(s.baseSteps(), []runner.Step[evacuationState]{
			{
				Name:       operation.StepRebuild,
				Host:       destination,
				Do:         s.rebuild,
				Undo:       undoRebuild,
				UndoOnlyIf: endpoint.NeverRanOrWrittenOff,
				End:        s.leaveDeadHost,
			},
			repin.Step(destination, func(state *evacuationState) repin.Record { return state.Repin }),
			{
				Name:         operation.StepMerge,
				Host:         destination,
				Irreversible: true,
				Do:           merge,
				Skip:         func(state *evacuationState) bool { return !state.Shared },
			},
		}...),
		Done: func(tx *gorm.DB, run *evacuationRun) error {
			server := serverdb.Server{
				ID: run.Subject(), VMState: cloud.PowerState(run.State.Running), LaunchedAt: new(db.Now()),
			}
			run.State.Machine = vm.Machine{}
			return errors.Join(admission.Release(tx, server, "vm_state", "launched_at", "frozen", "fault"),
				run.State.SetStatus(tx, cloud.MoveDone))
		},
		Undone: func(tx *gorm.DB, run *evacuationRun) (bool, error) {
			state := &run.State
			state.Machine = vm.Machine{}
			return false, errors.Join(endpoint.KeepClaim(tx, run.Subject(), state.Old, state.New),
				admission.Release(tx, serverdb.Server{ID: run.Subject()}), state.SetStatus(tx, cloud.MoveFailed))
		},
	}
}

func (s *Service) rebuild(ctx context.Context, run *evacuationRun) error {
	state := &run.State
	download, err := images.Grant(s.DB.Read(ctx), state.Image)
	if err != nil {
		return err
	}
	const consequence = "the evacuation is undone, and can be tried again"
	var result wire.ActivateResult
	fresh := *cmp.Or(state.Replacement, &wire.NewCopy{})
	fresh.CopyRef, fresh.Machine, fresh.Download, fresh.StayOff = state.New.Ref(), state.Machine, download, !state.WasRunning
	if state.Shared {
		result, err = endpoint.RunOrWriteOff(ctx, s.agents, run, state.New.Host, consequence,
			wire.Inherit, wire.InheritArgs{NewCopy: fresh, Replaces: state.Old.Copy})
	} else {
		result.Hardware, err = endpoint.RunOrWriteOff(ctx, s.agents, run, state.New.Host, consequence, wire.Spawn, fresh)
	}
	state.Running, state.Repin.Pinned = state.WasRunning && result.Problem == "", result.Hardware
	return err
}

// leaveDeadHost makes the new copy the guest, and schedules the cleanup of the old one in case its host ever
// returns. The old disks are quarantined then, unless the new copy shares them.
func (s *Service) leaveDeadHost(tx *gorm.DB, run *evacuationRun) error {
	state := &run.State
	retire := wire.RetireArgs{
		DiscardArgs: wire.DiscardArgs{CopyRef: state.Old.Ref(), Shared: state.Shared}, Keep: wire.KeepAlways,
	}
	if state.Shared {
		retire.Keep = wire.KeepNever
	}
	if state.Replacement != nil {
		if err := serverdb.SetImage(tx, run.Subject(), state.Image); err != nil {
			return err
		}
	}
	err := errors.Join(endpoint.SetGuestCopy(tx, run.Subject(), state.New, state.Running),
		endpoint.KeepClaim(tx, run.Subject(), state.New, state.Old), state.Repin.Store(tx, run.Subject()),
		s.cleanup.Schedule(tx, run.Operation, cleanup.Task{Host: state.Old.Host, RetireArgs: retire}))
	if err != nil || state.Shared {
		return err
	}
	return snapshot.ForgetAll(tx, run.Subject())
}

// closeOpenWork ends the server's operations and its open move, and leaves it with only the guest's copy.
func (s *Service) closeOpenWork(req *admission.Request, pos endpoint.Position) error {
	if err := s.dropUnfinished(req, pos.Op); err != nil {
		return err
	}
	if err := req.SupersedeAll(fault.New(fault.Cancelled, "the server was evacuated")); err != nil {
		return err
	}
	if pos.Move.ID == 0 {
		return nil
	}
	server := pos.Guest.AsServer(req.Server.ID, pos.Running)
	server.VMState = cloud.PowerState(pos.Running)
	err := cmp.Or(db.Update(req.Tx, &server, append(endpoint.Columns(), "vm_state")...),
		db.Update(req.Tx, &serverdb.Move{ID: pos.Move.ID, Status: pos.FinalStatus}, "status"),
		pos.DropThird(req, s.cleanup))
	if err != nil || pos.Other.Copy == "" {
		return err
	}
	// If the other copy has files of its own, it is quarantined, since it may be the last one that can be
	// reached. A stacked copy shares its files with the guest's, so it is dropped and the files stay.
	retire := wire.RetireArgs{DiscardArgs: pos.Other.DiscardArgs(), Keep: wire.KeepAlways}
	if pos.Stacked() {
		retire.Shared, retire.Keep = true, wire.KeepNever
	}
	if pos.Other.Host != pos.Guest.Host {
		err = ledger.Release(req.Tx, server.ID, pos.Other.Host)
	}
	task := cleanup.Task{Host: pos.Other.Host, RetireArgs: retire}
	return errors.Join(err, s.cleanup.Schedule(req.Tx, req.NewOperation(), task))
}
