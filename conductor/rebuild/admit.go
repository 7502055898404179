// Package rebuild gives a server new disks, from an image or from a backup. Not for import by other programs.
package rebuild

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/keypairs"
	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/cleanup"
	"github.com/ferry/ferry/conductor/evacuation"
	"github.com/ferry/ferry/conductor/move/endpoint"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/conductor/volume"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/snapshotdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/demand"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// Service admits and runs rebuilds.
type Service struct {
	*admission.Gate
	agents      *agents.Client
	placer      *placement.Placer
	cleanup     *cleanup.Service
	evacuations *evacuation.Service
	volumes     *volume.Service
	cfg         config.Config
	workflow    *runner.Workflow[rebuildState]
}

// New registers the workflow with the gate's runner.
func New(
	gate *admission.Gate, agents *agents.Client, placer *placement.Placer, cleanups *cleanup.Service,
	evacuations *evacuation.Service, volumes *volume.Service, cfg config.Config,
) *Service {
	s := &Service{
		Gate: gate, agents: agents, placer: placer, cleanup: cleanups, evacuations: evacuations, volumes: volumes, cfg: cfg,
	}
	s.workflow = runner.Register(gate.Runner, s.rebuildWorkflow())
	evacuations.OnSupersede(operation.Rebuild.Kind, s.dropOtherCopy)
	return s
}

// draft is a rebuild that was planned without a lock, so it holds only for one generation of its server.
type draft struct {
	rebuildState
	op         *operation.Operation
	generation int64
	// placement is set if the scheduler has to agree to the server's host.
	placement *wire.Placement
	admitted  func(*admission.Request) error
}

// Rebuild admits a rebuild from an image.
func (s *Service) Rebuild(ctx context.Context, request wire.RebuildRequest) error {
	var d *draft
	err := s.Preview(ctx, request.ServerRequest, func(req *admission.Request) (err error) {
		d, err = s.planRebuild(req, request)
		return err
	})
	if err != nil || d == nil {
		return err
	}
	if err := s.placer.Check(ctx, demand.ImageProperty, d.Image.Properties); err != nil {
		return err
	}
	return s.admit(ctx, request.ServerRequest, d)
}

func (s *Service) planRebuild(req *admission.Request, request wire.RebuildRequest) (*draft, error) {
	if err := req.Require(operation.Rebuild); err != nil {
		return nil, err
	}
	after, changes := req.Server.Rebuilt(request.Changes), request.Changes
	if changes.KeyName != nil {
		after.PublicKey = ""
	}
	if changes.KeyName != nil && after.KeyName != "" {
		key, err := keypairs.Get(req.Tx, req.Caller.UserID, after.KeyName)
		if err != nil {
			return nil, fault.AsInvalid(err)
		}
		after.PublicKey = key.PublicKey
	}
	if changes.Metadata != nil {
		owner := quotas.Holder{ProjectID: after.ProjectID, UserID: after.UserID}
		if err := quotas.Allow(req.Tx, owner, quotas.MetadataItems, int64(len(after.Metadata))); err != nil {
			return nil, err
		}
	}
	keepEphemeral := request.PreserveEphemeral && after.Flavor.EphemeralGiB > 0
	image, err := imageAfter(req, request)
	if err != nil {
		return nil, err
	}
	hardware, err := newHardware(req, image, keepEphemeral)
	if err != nil {
		return nil, err
	}
	machine, err := withImage(&after, image, hardware)
	if err != nil {
		return nil, err
	}
	machine = machine.WithSeed(func(seed *vm.Seed) { seed.AdminPass = request.AdminPass })
	d, err := s.plan(req, operation.Rebuild, &after, wire.NewCopy{Machine: machine})
	if err != nil {
		return nil, err
	}
	d.Changes, d.PublicKey, d.KeepEphemeral = changes, after.PublicKey, keepEphemeral
	if after.Flavor.RootOnVolume && request.Reimage {
		d.Reimage = &request.Image
		d.admitted = func(req *admission.Request) error { return s.volumes.PlanReimage(req, request.Image) }
	}
	return d, nil
}

// newHardware is the hardware that a new server would get from the image, with this server's ports and volumes.
func newHardware(req *admission.Request, image cloud.Image, keepEphemeral bool) (vm.Hardware, error) {
	server := &req.Server
	old, err := serverdb.MachineOf(req.Tx, server, server.Flavor)
	if err != nil {
		return vm.Hardware{}, err
	} else if old.Hardware.Adopted != nil {
		return vm.Hardware{}, fault.New(fault.Invalid,
			"Instance %s was adopted, and a rebuild would lose the devices and networks that it came with.", server.ID)
	}
	nics := old.Hardware.NICs
	for i := range nics {
		nics[i].Device = vm.DeviceAddress{}
	}
	hardware, err := demand.Hardware(server.Flavor, image.Properties, nics)
	if err == nil && keepEphemeral && old.Hardware.TPM != (vm.TPM{}) && hardware.TPM.Version != old.Hardware.TPM.Version {
		err = fault.New(fault.Invalid, "preserve_ephemeral keeps the TPM too, in which the disk's key may be sealed, "+
			"and the new image does not ask for a TPM of version %s.", old.Hardware.TPM.Version)
	}
	return withVolumesOf(old, server.MachineWith(server.Flavor, hardware)).Hardware, err
}

// withImage gives the server an image, if that suits its flavor, and returns the machine that results.
func withImage(server *serverdb.Server, image cloud.Image, hardware vm.Hardware) (_ vm.Machine, err error) {
	image.PropertySet = ""
	server.Image = image
	server.Flavor.Extras, err = demand.Extras(server.Flavor, image.Properties, hardware)
	return server.MachineWith(server.Flavor, hardware), cmp.Or(image.CheckFits(server.Flavor), err)
}

// plan makes the checks that a rebuild and a restore on the server's own host share. after is the server as it is
// to be.
func (s *Service) plan(
	req *admission.Request, op *operation.Operation, after *serverdb.Server, fresh wire.NewCopy,
) (*draft, error) {
	server := &req.Server
	host, err := req.RequireHost(op)
	err = cmp.Or(err, req.RequireTasks(host, string(wire.PrepRebuild)),
		snapshotdb.RequireNone(req.Tx, server.ID, string(op.Action)))
	if err != nil {
		return nil, err
	}
	if missing := hosttrait.Missing(withoutOVN(fresh.Machine.Needs()), host.Facts.Offers); len(missing) > 0 {
		const refusal = "The host of instance %s cannot run that image: it %s."
		return nil, fault.New(fault.Invalid, refusal, server.ID, hosttrait.DescribeMissing(missing))
	}
	fresh.Machine = fresh.Machine.InZone(host.ZoneOr(s.cfg.Scheduler.DefaultZone))
	d := &draft{op: op, generation: server.Generation, rebuildState: rebuildState{
		Old: endpointOf(server), New: endpointOf(after), Image: after.Image, Fresh: fresh,
		From: server.VMState, WasRunning: server.Running, Running: server.Running,
	}}
	// A paused guest would not notice its power button.
	if server.PausedState == "" {
		d.ShutdownTimeout = server.Image.ShutdownTimeout(s.cfg.Conductor.ShutdownTimeout.Duration)
	}
	// The scheduler refuses a host that is disabled, so it is asked only if the new image may matter to it.
	had, err := serverdb.Properties(req.Tx, server.Image.PropertySet, server.Image.Properties)
	if err != nil || maps.Equal(had, after.Image.Properties) && d.New.Holds.Max(d.Old.Holds) == d.Old.Holds {
		return d, err
	}
	place, err := placement.ForMove(req.Tx, after, after.Flavor)
	place.Require(fresh.Machine)
	place.Traits = withoutOVN(place.Traits)
	place.Host, place.Source = host.Name, &wire.Source{Host: host.Name, Held: d.Old.Holds, Stay: wire.StayPrefer}
	// The server is where its hints once put it, whatever has become of the servers that they name.
	place.Hints = cloud.Hints{}
	d.placement = &place
	return d, err
}

// withoutOVN lets a server be rebuilt on its host while that host's ovn-controller is down.
func withoutOVN(needs []hosttrait.Trait) []hosttrait.Trait {
	return slices.DeleteFunc(needs, func(need hosttrait.Trait) bool { return need == hosttrait.OfferOVN })
}

func endpointOf(server *serverdb.Server) endpoint.Endpoint {
	return endpoint.Endpoint{
		Host: server.Host, Copy: server.Copy, Flavor: server.Flavor, Holds: server.Flavor.Needs(server.Image.Base),
	}
}

func (s *Service) admit(ctx context.Context, request wire.ServerRequest, d *draft) error {
	begin := func(claim func(*gorm.DB, string) error) error {
		return s.Admit(ctx, request, func(req *admission.Request) error {
			if err := cmp.Or(req.RequireState(d.op), endpoint.RequireUnchanged(&req.Server, d.generation)); err != nil {
				return err
			}
			if err := admitDisks(req, d.New.Holds); err != nil {
				return err
			}
			if err := claim(req.Tx, req.Server.ID); err != nil {
				return err
			}
			state := d.rebuildState
			state.New.Copy = vm.CopyID(req.Server.Generation+1, 1)
			if err := admission.Start(req, s.workflow, d.op, state); err != nil || d.admitted == nil {
				return err
			}
			return d.admitted(req)
		})
	}
	if d.placement == nil {
		return begin(func(*gorm.DB, string) error { return nil })
	}
	return s.placer.Place(ctx, *d.placement, func(offer placement.Offer) error { return begin(offer.Claim) })
}

// admitDisks checks the quota, because a flavor with no disk size takes it from the image.
func admitDisks(req *admission.Request, holds cloud.Resources) error {
	server := &req.Server
	more := holds.DiskGiB - endpointOf(server).Holds.DiskGiB
	if more <= 0 {
		return nil
	}
	grown := server.Flavor
	grown.EphemeralGiB += more
	return cmp.Or(quotas.Lock(req.Tx, server.ProjectID), quotas.AdmitResize(req.Tx, server, grown))
}
