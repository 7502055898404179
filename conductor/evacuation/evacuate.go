// Package evacuation restarts the servers of a dead host on other hosts. Not for import by other programs.
package evacuation

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/cleanup"
	"github.com/ferry/ferry/conductor/move/endpoint"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/conductor/repin"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/standbydb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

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
	// Undone is called as an undone evacuation frees its server. Set it before the conductor takes requests.
	Undone func(*gorm.DB, operationdb.Operation) error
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
	// Standby, if set, is the id of the standby that the new copy is made of. Held is what that holds.
	Standby string             `json:"standby,omitempty"`
	Held    wire.StandbyStatus `json:"held,omitzero"`
	// FromCeph means that the server keeps its disks because they all lie in Ceph.
	FromCeph bool `json:"from_ceph,omitempty"`
	// Found has the snapshots that came with the disks in a shared directory.
	Found *wire.SnapshotUsage `json:"found,omitempty"`
	// Unmerged means that the standby had snapshots which the server no longer has, whose layers are left.
	Unmerged bool `json:"unmerged,omitempty"`
	// LastHeard is the last heartbeat of the dead host.
	LastHeard time.Time `json:"last_heard,omitzero"`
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
	request    wire.EvacuationRequest
	// localDisks means that the dead host did not expect others to see its disks.
	localDisks bool
	// standby is the server's, whole or not. Its Copy is "" if there is none.
	standby standbydb.Standby
	// volumes are the server's, and volumeDisks its disks for them. leaves has the ids of those that it does without.
	volumes     []volumedb.Volume
	volumeDisks []vm.Disk
	leaves      []string
	// nics are the server's ports as they were planned with.
	nics []vm.NIC
	// leads is the id of the affinity group that the server is the first to take off the dead host.
	leads  string
	dryRun bool
}

// Evacuate admits the restart of a server whose host is dead, even in the middle of another operation.
func (s *Service) Evacuate(ctx context.Context, request wire.EvacuationRequest) error {
	return s.evacuate(ctx, request, Replacement{Operation: operation.Evacuate})
}

// EvacuateAnd is Evacuate, and calls admitted in the transaction that stores the operation.
func (s *Service) EvacuateAnd(
	ctx context.Context, request wire.EvacuationRequest, admitted func(*admission.Request) error,
) error {
	return s.evacuate(ctx, request, Replacement{Operation: operation.Evacuate, Admitted: admitted})
}

func (s *Service) evacuate(ctx context.Context, request wire.EvacuationRequest, replacement Replacement) error {
	if request.LoseDisks && request.AcceptLag {
		return fault.New(fault.Invalid, "accept_lag is for a start from a standby, and lose_disks asks for none.")
	}
	var plan *evacuationPlan
	err := s.Preview(ctx, request.ServerRequest, func(req *admission.Request) (err error) {
		plan, err = s.planEvacuation(req, request, replacement, requireDead)
		return err
	})
	if err != nil || plan == nil {
		return err
	}
	return s.placeWithDisks(ctx, plan, func(offer placement.Offer) (err error) {
		if plan.Replacement == nil && plan.Standby == "" {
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
			if err := cmp.Or(plan.requireLead(req), plan.requireSameDevices(req)); err != nil {
				return err
			}
			if err := cmp.Or(s.closeOpenWork(req, now), plan.leaveVolumes(req)); err != nil {
				return err
			}
			err = s.beginEvacuation(req, replacement.Operation, plan.evacuationState, offer)
			if err == nil && len(plan.leaves) > 0 { // The offer may be from before those were known.
				err = ledger.Shrink(req.Tx, ledger.Claim{ServerID: req.Server.ID, Host: offer.Host, Holds: plan.New.Holds})
			}
			if err != nil || replacement.Admitted == nil {
				return err
			}
			return replacement.Admitted(req)
		})
	})
}

// Start says how an evacuation would start a server.
type Start struct {
	Destination string
	// Recovery is nil unless the server would start from its standby. FromCeph means that it needs no host's files.
	Recovery *serverdb.Recovery
	FromCeph bool
}

// Plan says how Evacuate would start a server if its host were known to be off, and changes nothing.
func (s *Service) Plan(ctx context.Context, request wire.EvacuationRequest) (start Start, err error) {
	var plan *evacuationPlan
	err = s.Preview(ctx, request.ServerRequest, func(req *admission.Request) (err error) {
		plan, err = s.planEvacuation(req, request, Replacement{Operation: operation.Evacuate}, hosts.Get)
		return err
	})
	if err != nil || plan == nil {
		return start, err
	}
	plan.dryRun = true
	err = s.placeWithDisks(ctx, plan, func(offer placement.Offer) (err error) {
		start = Start{Destination: offer.Host, FromCeph: plan.FromCeph}
		if plan.Standby != "" {
			start.Recovery, _, err = plan.recovery(s.DB.Read(ctx), request.ServerID)
		}
		return err
	})
	return start, err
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
	getDeadHost func(*gorm.DB, string) (hostdb.Host, error),
) (_ *evacuationPlan, err error) {
	server, plan := &req.Server, &evacuationPlan{generation: req.Server.Generation, request: request}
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
	dead, err := getDeadHost(req.Tx, plan.position.DeadHost)
	if err != nil {
		return nil, err
	}
	plan.LastHeard, plan.localDisks = dead.ReportedAt, dead.Facts.LocalDisks
	plan.standby, err = standbydb.Of(req.Tx, server.ID)
	if err != nil {
		return nil, err
	}
	at := plan.position.Guest
	plan.Pair = endpoint.Pair{Old: at, New: at, Shared: !request.LoseDisks, WasRunning: plan.position.Running}
	plan.Image = server.Image
	plan.Machine, err = serverdb.MachineOf(req.Tx, server, at.Flavor)
	plan.volumeDisks, plan.nics = plan.Machine.Volumes(), slices.Clone(plan.Machine.Hardware.NICs)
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
	if err := plan.planVolumes(req.Tx, server.ID); err != nil {
		return nil, err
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
	return plan, cmp.Or(fault.AsInvalid(err), plan.leadGroup(req.Tx))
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
	err = endpoint.Start(req, s.workflow, op, &state, cloud.Evacuation)
	if err == nil && state.FromCeph {
		return db.Update(req.Tx, &serverdb.Move{ID: state.MoveID, Figures: serverdb.MoveFigures{FromCeph: true}}, "figures")
	} else if err != nil || state.Standby == "" {
		return err
	}
	err = standbydb.Hold(req.Tx, wire.StandbyRef{ServerID: req.Server.ID, Standby: state.Standby}, req.Operation.ID)
	if errors.Is(err, db.ErrNoRow) {
		return endpoint.ErrChanged(&req.Server)
	}
	return err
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
	// A copy that the guest has left may have become its standby already.
	standby, standbyErr := standbydb.Of(req.Tx, server.ID)
	if err := cmp.Or(err, standbyErr); err != nil || standby.Host == pos.Other.Host && standby.Copy == pos.Other.Copy {
		return err
	}
	return s.cleanup.Schedule(req.Tx, req.NewOperation(), cleanup.Task{Host: pos.Other.Host, RetireArgs: retire})
}
