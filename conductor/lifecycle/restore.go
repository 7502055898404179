package lifecycle

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/flavors"
	"github.com/ferry/ferry/catalog/interfaces"
	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/catalog/standbys"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/conductor/volume"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/backupstore"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/demand"
	"github.com/ferry/ferry/internal/domainxml"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// CreateFromBackup admits the build of a server whose disks come from a backup. admitted runs in the same
// transaction, once the operation is stored.
//
// The backup's own flavor and image are not checked against what this cloud honours, because that must not
// keep anybody from their data.
func (s *Service) CreateFromBackup(
	ctx context.Context, caller cloud.Caller, r wire.RestoredServer, backup backupstore.Manifest,
	admitted func(*admission.Request) error,
) error {
	server, err := s.draftFromBackup(ctx, caller, r, backup)
	if err := cmp.Or(requireRoot(backup), err); err != nil {
		return err
	}
	ports, err := portsFor(s.DB.Read(ctx), r, backup.Machine.Hardware)
	if err != nil {
		return err
	}
	place, err := placement.ForCreate(s.DB.Read(ctx), caller, &server, cloud.PlacementOptions{Host: r.Host},
		s.cfg.Scheduler.DefaultZone)
	if err != nil {
		return err
	}
	caller.ProjectID = server.ProjectID
	return s.Gate.Create(ctx, caller, server.ID, func(tx *gorm.DB) (_ []serverdb.Server, err error) {
		if _, err := quotas.AdmitServers(tx, &server, 1, 1); err != nil {
			return nil, err
		}
		stored := server
		if stored.Image, err = serverdb.StoreProperties(tx, server.Image); err != nil {
			return nil, err
		}
		return draftBatch(stored, 1, func(server *serverdb.Server) error {
			return interfaces.GiveAll(tx, caller, server, ports, nil)
		})
	}, func(req *admission.Request) error {
		machine, err := storeRestoredHardware(req.Tx, &req.Server, withoutVolumes(backup.Machine).Hardware)
		if err != nil {
			return err
		}
		state := newBuild(&req.Server, machine, place)
		state.Backup = backup.ID
		state.Placement.Traits = hosttrait.Set(append(state.Placement.Traits, hosttrait.FromBackup))
		made, err := s.restoreVolumes(req, backup, &state)
		if err != nil {
			return err
		}
		err = cmp.Or(standbys.ProtectIfAsked(req.Tx, &req.Server), admission.Start(req, s.build, operation.Create, state))
		if err != nil {
			return err
		}
		return cmp.Or(volume.HoldAll(req.Tx, made, req.Operation.ID), admitted(req))
	})
}

func (s *Service) draftFromBackup(
	ctx context.Context, caller cloud.Caller, r wire.RestoredServer, backup backupstore.Manifest,
) (server serverdb.Server, err error) {
	was := backup.Description
	server = serverdb.Server{
		ID: r.ID, Name: r.Name, ProjectID: r.ProjectID, UserID: caller.UserID, Flavor: was.Flavor, Image: was.Image,
		Metadata: was.Metadata, Tags: was.Tags, KeyName: was.KeyName, PublicKey: was.PublicKey,
		DiskConfig: "MANUAL", VMState: cloud.Building, ReservationID: "r-" + r.ID[:8],
	}
	server.Flavor.VolumeGiB = 0 // The volumes count once they have their data.
	if r.ProjectID == was.ProjectID && caller.ProjectID != was.ProjectID {
		// An administrator restores it on its owner's behalf.
		server.UserID = was.UserID
	}
	if r.FlavorID == "" {
		return server, nil
	}
	chosen, err := flavors.Get(s.DB.Read(ctx), caller, r.FlavorID)
	if err != nil {
		return server, fault.AsInvalid(err)
	}
	server.Flavor = chosen.Copy().InPlaceOf(server.Flavor)
	flavor, hardware := &server.Flavor, backup.Machine.Hardware
	err = cmp.Or(requireRoom(*flavor, backup.Machine), server.Image.CheckFits(*flavor),
		s.placer.Check(ctx, demand.ExtraSpec, flavor.ExtraSpecs), demand.CheckResize(*flavor, hardware))
	if err == nil {
		flavor.Extras, err = demand.Extras(*flavor, server.Image.Properties, hardware)
	}
	return server, err
}

// requireRoom refuses a flavor that has no room for one of a backup's disks.
func requireRoom(flavor cloud.Flavor, was vm.Machine) error {
	has, needs := vm.NewMachine("", flavor, was.Base, was.Hardware).Sizes(), was.Sizes()
	for _, disk := range slices.Sorted(maps.Keys(needs)) {
		if has[disk] < needs[disk] {
			return fault.New(fault.Invalid, "Flavor %s has %d GiB for the %s disk, and the backup's has %d.",
				flavor.Name, cloud.WholeGiB(max(has[disk], 0)), disk, cloud.WholeGiB(needs[disk]))
		}
	}
	return nil
}

// portsFor puts a restored server on the networks that it asks for, or else on those that it was on.
func portsFor(read *gorm.DB, r wire.RestoredServer, was vm.Hardware) (ports []cloud.PortRequest, err error) {
	if was.Adopted != nil && len(r.NetworkIDs) > 0 {
		return nil, fault.New(fault.Invalid,
			"The backup is of an adopted server, which keeps its own interfaces, so it takes no networks.")
	}
	for _, id := range r.NetworkIDs {
		ports = append(ports, cloud.PortRequest{NetworkID: id})
	}
	if len(ports) > 0 {
		return ports, nil
	}
	for _, nic := range was.NICs {
		// A network that is gone, or that the project cannot use, has no id here, which asks for the default one.
		network, err := db.One[networkdb.Network](networks.UsableNetworks(read, r.ProjectID).Where("id = ?", nic.NetworkID),
			nil)
		if err == nil && network.ID == "" && nic.UnderOVN() {
			err = requireFilteredDefault(read, r.ProjectID, nic.NetworkID)
		}
		if err != nil {
			return nil, err
		}
		ports = append(ports, cloud.PortRequest{NetworkID: network.ID, Tag: nic.Tag})
	}
	return ports, nil
}

// requireFilteredDefault keeps a guest that may rely on its groups from starting, unasked, where it has no firewall.
func requireFilteredDefault(read *gorm.DB, projectID, goneID string) error {
	standIn, err := networks.DefaultNetwork(read, projectID)
	if standIn == nil || standIn.PortSecurity {
		return err
	}
	return fault.New(fault.Invalid, "The server was on network %s, which the project cannot use. Its default network is "+
		"%s, which has no firewall. Name the networks to restore it on.", goneID, cmp.Or(standIn.Name, standIn.ID))
}

// storeRestoredHardware leaves the platform for the new host to pin, so that any host will do. An adopted guest
// has nothing but its definition, and keeps that.
func storeRestoredHardware(tx *gorm.DB, server *serverdb.Server, was vm.Hardware) (_ vm.Machine, err error) {
	hardware := demand.Unpinned(was, nil)
	if was.Adopted != nil {
		hardware, err = domainxml.ForNewServer(was, server.ID)
	}
	if err != nil {
		return vm.Machine{}, err
	}
	return storeMachine(tx, server, hardware)
}
