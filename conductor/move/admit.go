package move

import (
	"cmp"
	"context"
	"errors"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/flavors"
	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/move/endpoint"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/demand"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// maxAdmitting is about how many moves a busy conductor can place before their callers stop waiting.
const maxAdmitting = 256

// Move admits a resize or a migration. It schedules and claims before it answers, because
// OpenStack's clients report a move that is accepted and then fails as a success.
func (s *Service) Move(ctx context.Context, request wire.MoveRequest) error {
	defer s.admitting.Add(-1)
	if s.admitting.Add(1) > maxAdmitting {
		return fault.New(fault.TooMany, "%d other moves are waiting to be scheduled, so this one was not begun; try again.",
			maxAdmitting)
	}
	plan, err := s.draft(ctx, request)
	if err != nil || plan == nil {
		return err
	}
	return s.preferLive(ctx, plan, func(plan *draft) error { return s.place(ctx, plan) })
}

func (s *Service) place(ctx context.Context, plan *draft) error {
	request := plan.request
	return plan.explain(s.placer.Place(ctx, plan.Placement, func(offer placement.Offer) error {
		if s.RequireNetwork != nil && plan.Running && offer.Host != plan.Old.Host {
			if err := s.RequireNetwork(ctx, request.ServerID); err != nil {
				return err
			}
		}
		if request.NoDiskCopy {
			if err := s.requireShared(ctx, request.ServerID, plan.moveState, offer.Host); err != nil {
				return err
			}
		}
		return s.Admit(ctx, request.ServerRequest, func(req *admission.Request) error { return s.admit(req, plan, offer) })
	}))
}

// draft is a plan that was made without a lock, so it holds only for one generation of its server.
type draft struct {
	*moveState
	request    wire.MoveRequest
	generation int64
	// wantsLive means that the server's metadata asks for a live resize, and the request does not.
	wantsLive bool
	// resized is the machine that a live resize ends with. whyStay says why it may not migrate on the way.
	resized vm.Machine
	whyStay string
}

// draft checks and plans a move. It returns nil for a request that has been admitted before.
func (s *Service) draft(ctx context.Context, request wire.MoveRequest) (d *draft, err error) {
	err = s.Preview(ctx, request.ServerRequest, func(req *admission.Request) (err error) {
		d = &draft{request: request, generation: req.Server.Generation}
		d.moveState, err = s.plan(req, request)
		if err != nil || request.FlavorID == "" {
			return err
		} else if request.Live {
			return s.planLiveResize(req, d)
		}
		d.wantsLive, err = wantsLiveResize(&req.Server)
		return err
	})
	if err != nil || d == nil {
		return d, err
	}
	return d, s.checkDemands(ctx, d)
}

// checkDemands may call the scheduler or the source, so it must run outside the database's transaction.
func (s *Service) checkDemands(ctx context.Context, d *draft) error {
	if d.request.FlavorID == "" && d.Live {
		return s.requireNoBlocker(ctx, d.request.ServerID, d.Old.Host)
	} else if d.request.FlavorID == "" {
		return nil
	}
	if err := s.placer.Check(ctx, demand.ExtraSpec, d.New.Flavor.ExtraSpecs); err != nil || !d.Live {
		return err
	}
	return s.checkLiveResize(ctx, d)
}

func (s *Service) admit(req *admission.Request, d *draft, offer placement.Offer) error {
	err := cmp.Or(req.RequireState(operationOf(d.request)), endpoint.RequireUnchanged(&req.Server, d.generation))
	if err != nil {
		return err
	}
	return s.begin(req, d.request, *d.moveState, offer)
}

func operationOf(request wire.MoveRequest) *operation.Operation {
	switch {
	case request.Live && request.FlavorID == "":
		return operation.LiveMigrate
	case request.Live:
		return operation.LiveResize
	case request.FlavorID == "":
		return operation.Migrate
	}
	return operation.Resize
}

// plan makes every check that needs no destination, and works out what a destination must offer.
func (s *Service) plan(req *admission.Request, request wire.MoveRequest) (*moveState, error) {
	server, op := &req.Server, operationOf(request)
	if err := req.RequireState(op); err != nil {
		return nil, err
	}
	flavor, stay := server.Flavor, wire.StayNever
	if request.FlavorID != "" {
		wanted, err := flavors.Get(req.Tx, req.Caller, request.FlavorID)
		if err != nil {
			return nil, fault.AsInvalid(err)
		}
		flavor, stay = wanted.Copy(), wire.SameHostPolicy(s.cfg.Resize.SameHost)
		flavor = flavor.InPlaceOf(server.Flavor)
		if err := cmp.Or(quotas.AdmitResize(req.Tx, server, flavor), s.checkResize(server, flavor)); err != nil {
			return nil, err
		}
		flavor.Extras, err = extrasAfterResize(req.Tx, server, flavor)
		if err != nil {
			return nil, err
		}
	}
	source, err := req.RequireHost(op)
	if err := cmp.Or(err, requireMode(request, server, source)); err != nil {
		return nil, err
	}
	base := server.Image.Base
	m := &moveState{
		Pair: endpoint.Pair{
			Old: endpoint.Endpoint{
				Host: server.Host, Copy: server.Copy, Flavor: server.Flavor, Holds: server.Flavor.Needs(base),
			},
			New: endpoint.Endpoint{Flavor: flavor, Holds: flavor.Needs(base)},
		},
		Image:           server.Image,
		DiskConfig:      cmp.Or(request.DiskConfig, server.DiskConfig),
		NoForce:         request.NoForce,
		Live:            request.Live,
		Running:         server.Running,
		ShutdownTimeout: server.Image.ShutdownTimeout(s.cfg.Conductor.ShutdownTimeout.Duration),
	}
	m.Scripts, err = s.pinScripts(req.Tx)
	if err != nil {
		return nil, err
	}
	m.Placement, err = placement.ForMove(req.Tx, server, flavor)
	if err != nil {
		return nil, err
	}
	m.Machine, err = serverdb.MachineOf(req.Tx, server, flavor)
	if err != nil {
		return nil, err
	}
	m.Placement.Require(m.Machine)
	if m.Live {
		m.Placement.RequireLive(m.Machine)
	}
	m.Placement.Source = &wire.Source{Host: server.Host, Held: m.Old.Holds, Stay: stay}
	m.Placement.Zone = source.ZoneOr(s.cfg.Scheduler.DefaultZone)
	if request.Host == "" {
		return m, nil
	}
	// A move crosses zones only if it names the host, and only if the server's owner asked for no zone.
	m.Placement.Host, m.Placement.Zone = request.Host, server.RequestedZone
	if request.Host == server.Host && request.FlavorID == "" {
		return nil, fault.New(fault.Invalid, "Instance %s is already on %s; a migration needs another host.",
			server.ID, server.Host)
	}
	_, err = hosts.Get(req.Tx, request.Host)
	return m, fault.AsInvalid(err)
}

func extrasAfterResize(read *gorm.DB, server *serverdb.Server, to cloud.Flavor) (cloud.Extras, error) {
	if len(to.ExtraSpecs) == 0 && server.Image.PropertySet == "" {
		return cloud.Extras{}, nil
	}
	properties, propertiesErr := serverdb.Properties(read, server.Image.PropertySet, nil)
	machine, machineErr := serverdb.MachineOf(read, server, to)
	extras, err := demand.Extras(to, properties, machine.Hardware)
	return extras, cmp.Or(propertiesErr, machineErr, demand.CheckResize(to, machine.Hardware), err)
}

func (s *Service) checkResize(server *serverdb.Server, to cloud.Flavor) error {
	from, base := server.Flavor, server.Image.Base
	const needsSetting = "A resize only grows, unless the setting resize.allow_downsize is on."
	switch {
	case to.Key == from.Key:
		return fault.New(fault.Invalid, "When resizing, instances must change flavor: the server already has %s.",
			from.Name)
	case to.RootBytes(base) < from.RootBytes(base):
		return fault.New(fault.Invalid, "Flavor %s has a smaller disk, %d GiB against %d. A disk never shrinks.",
			to.Name, to.RootGiB, from.RootGiB)
	case to.EphemeralGiB < from.EphemeralGiB:
		return fault.New(fault.Invalid, "Flavor %s has a smaller ephemeral disk, %d GiB against %d. A disk never shrinks.",
			to.Name, to.EphemeralGiB, from.EphemeralGiB)
	case s.cfg.Resize.AllowDownsize:
	case to.VCPUs < from.VCPUs:
		return fault.New(fault.Invalid, "Flavor %s is smaller, with %d vCPUs against %d. %s",
			to.Name, to.VCPUs, from.VCPUs, needsSetting)
	case to.RAMMiB < from.RAMMiB:
		return fault.New(fault.Invalid, "Flavor %s is smaller, with %d MiB of RAM against %d. %s",
			to.Name, to.RAMMiB, from.RAMMiB, needsSetting)
	}
	return server.Image.CheckFits(to)
}

// begin stores the claim, the move's record, its operation and the task state together.
func (s *Service) begin(req *admission.Request, request wire.MoveRequest, m moveState, offer placement.Offer) error {
	if request.FlavorID != "" {
		err := cmp.Or(quotas.Lock(req.Tx, req.Server.ProjectID), quotas.AdmitResize(req.Tx, &req.Server, m.New.Flavor),
			admitFlavorsStandby(req.Tx, &req.Server, m.New.Flavor))
		if err != nil {
			return err
		}
	}
	if err := offer.Claim(req.Tx, req.Server.ID); err != nil {
		return err
	}
	m.setDestination(offer.Host, cmp.Or(offer.Zone, s.cfg.Scheduler.DefaultZone), req.Server.Generation+1)
	m.WasRunning, m.Running = req.Server.Running, req.Server.Running
	m.WasPaused, m.Paused = req.Server.VMState == cloud.Paused, req.Server.VMState == cloud.Paused
	if !m.InPlace() {
		err := s.findSlots(req.Tx, &m)
		_, queued := errors.AsType[hostFullError](err)
		if err != nil && !queued {
			return err
		}
		m.Unqueued = err == nil
	}
	op, workflow, kind := operationOf(request), s.move, cloud.Resize
	switch op {
	case operation.LiveMigrate:
		workflow, kind = s.live, cloud.LiveMigration
	case operation.LiveResize:
		workflow = s.liveResize
	case operation.Migrate:
		kind = cloud.Migration
	}
	err := endpoint.Start(req, workflow, op, &m, kind)
	if err != nil || m.Figures.Resize == (serverdb.ResizeFigures{}) {
		return err
	}
	return m.record(req.Tx, cloud.PreMigrating)
}

// Cancel undoes a move that is under way, unless the destination may already have started the guest.
func (s *Service) Cancel(ctx context.Context, request wire.CancelRequest) error {
	record, err := servers.GetMove(s.DB.Read(ctx), request.Caller, request.MoveID)
	if err != nil {
		return err
	}
	if record.Kind != cloud.Resize && !request.Caller.Admin() {
		return fault.New(fault.Forbidden, "Only an administrator may cancel a migration.")
	}
	cause := fault.New(fault.Cancelled, "the move was cancelled by %s", request.Caller.Name())
	err = s.Runner.Cancel(ctx, record.OperationID, cause, func(tx *gorm.DB) error {
		server, err := db.One[serverdb.Server](db.Locked(tx).Where("id = ?", record.ServerID), nil)
		return cmp.Or(err, servers.RequireUnlocked(&server, request.Caller))
	})
	switch {
	case !errors.Is(err, runner.ErrTooLate):
		return err
	case record.Status == cloud.MoveCancelled:
		return nil
	case record.Kind == cloud.LiveMigration && record.Status != cloud.MoveFailed:
		return fault.New(fault.Conflict, "Move %s cannot be cancelled: the guest runs on the destination.", record.UUID)
	case record.Status == cloud.MoveFailed, record.DecisionID != 0 && record.Status != cloud.MoveFinished:
		return fault.New(fault.Conflict, "Move %s cannot be cancelled: its status is %s.", record.UUID, record.Status)
	}
	return fault.New(fault.Conflict,
		"Move %s cannot be cancelled: the guest may have started on the destination. Revert it instead.", record.UUID)
}
