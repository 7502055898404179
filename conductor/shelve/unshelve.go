package shelve

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/hosts"
	"github.com/ferry/ferry/catalog/images"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/conductor/move/endpoint"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/conductor/repin"
	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/conductor/volume"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// unshelveState is the stored state of an unshelve.
type unshelveState struct {
	At endpoint.Endpoint `json:"at"`
	// Offloaded means that the copy is a new one, made from the shelf.
	Offloaded bool        `json:"offloaded"`
	Image     cloud.Image `json:"image"`
	// NewBase means that the server's base is gone from the catalogue, so the image of its root disk takes that place.
	NewBase       bool         `json:"new_base,omitempty"`
	Machine       vm.Machine   `json:"machine,omitzero"`
	RequestedZone string       `json:"requested_zone,omitempty"`
	Running       bool         `json:"running"`
	Repin         repin.Record `json:"repin,omitzero"`
	// HoldsVolumes lasts until the new copy is the guest. Volumes says where the local ones lie on its host.
	HoldsVolumes bool                      `json:"holds_volumes,omitempty"`
	Volumes      map[string]wire.VolumeRef `json:"volumes,omitempty"`
}

type unshelveRun = runner.Run[unshelveState]

// Unshelve admits an unshelve. It schedules and claims before it answers, so a server that fits nowhere is refused.
func (s *Service) Unshelve(ctx context.Context, request wire.UnshelveRequest) error {
	var state unshelveState
	var place wire.Placement
	var seen *serverdb.Server
	var volumes []volumedb.Volume
	err := s.Preview(ctx, request.ServerRequest, func(req *admission.Request) (err error) {
		seen = &req.Server
		state, place, err = s.planUnshelve(req, request)
		if err == nil && state.Offloaded {
			volumes, err = volumesToGather(req, state.Machine)
		}
		return cmp.Or(err, volume.KeepToZone(&place, volumes))
	})
	if err != nil || seen == nil {
		return err
	}
	admit := func(begin func(*admission.Request) error) error {
		return s.Admit(ctx, request.ServerRequest, func(req *admission.Request) error {
			if err := req.RequireState(operation.Unshelve); err != nil {
				return err
			}
			// The cleanup of the old copy takes a generation, so what the plan rests on is compared instead.
			if req.Server.Copy != seen.Copy ||
				!cmp.Or(req.Server.LaunchedAt, &time.Time{}).Equal(*cmp.Or(seen.LaunchedAt, &time.Time{})) {
				return endpoint.ErrChanged(&req.Server)
			}
			return begin(req)
		})
	}
	if !state.Offloaded {
		return admit(func(req *admission.Request) error {
			return admission.Start(req, s.unshelve, operation.Unshelve, state)
		})
	}
	state.HoldsVolumes = len(volumes) > 0
	return volume.PlaceServer(ctx, s.placer, place, volumes, func(offer placement.Offer, claim volume.ClaimFunc) error {
		return admit(func(req *admission.Request) error {
			if err := s.begin(req, state, offer, claim); err != nil {
				return err
			}
			return holdVolumes(req, volumes)
		})
	})
}

func (s *Service) begin(
	req *admission.Request, state unshelveState, offer placement.Offer, claim volume.ClaimFunc,
) error {
	// A port may have been attached or detached since the plan, which takes no operation while there is no guest.
	samePort := func(a, b vm.NIC) bool { return a.MAC == b.MAC && a.ID == b.ID && a.Bridge == b.Bridge }
	if nics, err := serverdb.NICsOf(req.Tx, req.Server.ID); err != nil {
		return err
	} else if !slices.EqualFunc(nics, state.Machine.Hardware.NICs, samePort) {
		return endpoint.ErrChanged(&req.Server)
	}
	if req.Server.Host != "" {
		if err := s.offload(req.Tx, &req.Server, req.NewOperation()); err != nil {
			return err
		}
	}
	if err := claim(req.Tx); err != nil {
		return err
	}
	state.At.Host, state.At.Copy = offer.Host, vm.CopyID(req.Server.Generation+1, 1)
	state.Machine = state.Machine.InZone(cmp.Or(offer.Zone, s.cfg.Scheduler.DefaultZone))
	return admission.Start(req, s.unshelve, operation.Unshelve, state)
}

// planUnshelve treats a server whose host is down as offloaded. Its copy there is sealed, so it cannot start.
func (s *Service) planUnshelve(
	req *admission.Request, request wire.UnshelveRequest,
) (state unshelveState, place wire.Placement, err error) {
	server := req.Server
	if err := req.RequireState(operation.Unshelve); err != nil {
		return state, place, err
	}
	state = unshelveState{
		At: endpoint.Endpoint{Host: server.Host, Copy: server.Copy}, RequestedZone: server.RequestedZone,
	}
	if server.VMState == cloud.Shelved {
		if request.Zone != nil || request.Host != "" {
			return state, place, fault.New(fault.Conflict,
				"Cannot 'unshelve' instance %s to a zone or a host while its status is SHELVED. Offload it first.", server.ID)
		}
		if host, err := hosts.Get(req.Tx, server.Host); err != nil || host.Up() {
			return state, place, err
		}
	}
	shelf, err := serverdb.ShelfOf(req.Tx, server.ID)
	if err != nil {
		return state, place, err
	}
	disks, disksErr := disksOf(req.Tx, shelf)
	base, err := images.Grant(req.Tx, server.Image)
	if err := cmp.Or(disksErr, err); err != nil {
		return state, place, err
	} else if base == nil && !server.Flavor.RootOnVolume {
		server.Image.Base, state.NewBase = disks[vm.RootDisk].File, true
	}
	state.Offloaded, state.Image = true, server.Image
	state.RequestedZone = *cmp.Or(request.Zone, &server.RequestedZone)
	state.Machine, err = serverdb.MachineOf(req.Tx, &server, server.Flavor)
	if err != nil {
		return state, place, err
	}
	place, err = placement.ForMove(req.Tx, &server, server.Flavor)
	place.Require(state.Machine)
	place.Traits = hosttrait.Set(append(place.Traits, wire.TaskCapabilities(string(wire.PrepUnshelve))...))
	// A server goes back to the zone that it was in, unless the request names a zone or a host.
	place.Zone, place.Host = state.RequestedZone, request.Host
	if request.Zone == nil && request.Host == "" {
		place.Zone = shelf.Zone
	}
	return state, place, cmp.Or(err, s.checkDestination(req, request, state.RequestedZone))
}

func (s *Service) checkDestination(req *admission.Request, request wire.UnshelveRequest, zone string) error {
	defaultZone := s.cfg.Scheduler.DefaultZone
	if request.Zone != nil {
		if err := placement.CheckZone(req.Tx, zone, defaultZone); err != nil {
			return err
		}
	}
	if request.Host == "" {
		return nil
	}
	host, err := hosts.Get(req.Tx, request.Host)
	if err == nil && zone != "" && host.ZoneOr(defaultZone) != zone {
		return fault.New(fault.Conflict, "Host %s is not in the availability zone %s, which instance %s is pinned to.",
			host.Name, zone, req.Server.ID)
	}
	return fault.AsInvalid(err)
}

// disksOf describes a shelf's images. It fails unless all of them are whole.
func disksOf(query *gorm.DB, shelf serverdb.Shelf) (map[string]wire.ShelvedDisk, error) {
	errLost := fault.New(fault.Conflict, "The images of the shelved instance are missing from the catalogue.")
	if shelf.ServerID == "" {
		return nil, errLost
	}
	disks := map[string]wire.ShelvedDisk{}
	for disk, id := range shelf.Images() {
		image, err := db.One[catalogdb.Image](query.Where("id = ? AND status = ?", id, images.Active), errLost)
		if err != nil {
			return nil, err
		}
		download, err := images.Grant(query, image.Copy())
		if err != nil {
			return nil, err
		}
		disks[disk] = wire.ShelvedDisk{File: image.Copy().Base, Download: download}
	}
	return disks, nil
}

// unshelveWorkflow is undone only if the guest has not run or its host is powered off, and a cleanup then removes
// the new copy.
func (s *Service) unshelveWorkflow() *runner.Workflow[unshelveState] {
	host := func(state *unshelveState) string { return state.At.Host }
	return &runner.Workflow[unshelveState]{
		Kind: operation.Unshelve.Kind,
		Steps: []runner.Step[unshelveState]{
			{
				Name: operation.StepPrepVolumes, Host: host,
				Skip: func(state *unshelveState) bool { return !state.HoldsVolumes },
				Do: func(ctx context.Context, run *unshelveRun) error {
					return volume.Gather(ctx, s.volumes, run, run.State.At.Host)
				},
				Undo: func(ctx context.Context, run *unshelveRun) error {
					if run.Operation.Failure.Cause.Kind != fault.WrittenOff {
						return nil
					}
					return endpoint.Blocklist(ctx, s.agents, s.DB.Read(ctx), run, run.State.At.Host)
				},
				End: func(tx *gorm.DB, run *unshelveRun) (err error) {
					run.State.Volumes, err = volume.Gathered(tx, run.Subject(), &run.State.Machine)
					return err
				},
			},
			{
				Name: operation.StepPrepUnshelve, Host: host, Do: s.prepare,
				Skip: func(state *unshelveState) bool { return !state.Offloaded },
			},
			{
				Name: operation.StepUnshelve, Host: host, Do: s.start, UndoOnlyIf: endpoint.NeverRanOrWrittenOff,
				End: s.recordUnshelved,
			},
			repin.Step(host, func(state *unshelveState) repin.Record { return state.Repin }),
		},
		Done: func(tx *gorm.DB, run *unshelveRun) error {
			return admission.Release(tx, serverdb.Server{ID: run.Subject()})
		},
		Undone: func(tx *gorm.DB, run *unshelveRun) (bool, error) {
			run.State.Machine = vm.Machine{} // The history must not keep the user data.
			err := admission.Release(tx, serverdb.Server{ID: run.Subject()})
			if err == nil && run.State.HoldsVolumes {
				err = s.volumes.ReleaseAll(tx, run.Operation)
			}
			if err != nil || !run.State.Offloaded {
				return false, err
			}
			return false, s.leaveHost(tx, run.Operation, run.State.At)
		},
	}
}

func (s *Service) prepare(ctx context.Context, run *unshelveRun) error {
	state, read := &run.State, s.DB.Read(ctx)
	shelf, err := serverdb.ShelfOf(read, run.Subject())
	if err != nil {
		return err
	}
	disks, disksErr := disksOf(read, shelf)
	base, err := images.Grant(read, state.Image)
	if err := cmp.Or(disksErr, err); err != nil {
		return err
	} else if state.NewBase {
		delete(disks, vm.RootDisk)
	}
	_, err = agents.RunTask(ctx, s.agents, run, state.At.Host, wire.PrepUnshelve, wire.PrepUnshelveArgs{
		NewCopy: wire.NewCopy{CopyRef: state.At.Ref(), Machine: state.Machine, Download: base, Volumes: state.Volumes},
		Disks:   disks, Files: shelf.Files,
	}, agents.UntilSilent())
	return err
}

func (s *Service) start(ctx context.Context, run *unshelveRun) error {
	state := &run.State
	result, err := agents.RunTask(ctx, s.agents, run, state.At.Host, wire.Restore,
		wire.RestoreArgs{CopyRef: state.At.Ref(), Start: true},
		agents.UntilForcedDown(run, "the server stays shelved, and can be unshelved on another", func(*unshelveState) {}))
	if err != nil {
		return err
	}
	state.Running, state.Repin.Pinned = result.Problem == "", result.Hardware
	if !state.Running {
		return endpoint.NotStarted(result.Problem)
	}
	return nil
}

func (s *Service) recordUnshelved(tx *gorm.DB, run *unshelveRun) error {
	state := &run.State
	state.Machine = vm.Machine{}
	server := serverdb.Server{
		ID: run.Subject(), Host: state.At.Host, Copy: state.At.Copy, Image: state.Image, RequestedZone: state.RequestedZone,
		VMState: cloud.PowerState(state.Running), Running: state.Running, LaunchedAt: new(db.Now()),
	}
	columns := []string{"host", "copy", "requested_zone", "vm_state", "running", "launched_at"}
	if state.NewBase {
		columns = append(columns, "image")
	}
	err := errors.Join(db.Update(tx, &server, columns...), state.Repin.Store(tx, server.ID),
		images.DropShelf(tx, server.ID))
	if err != nil || !state.HoldsVolumes {
		return err
	}
	state.HoldsVolumes = false
	return s.volumes.Arrive(tx, server.ID)
}
