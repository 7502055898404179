package lifecycle

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/flavors"
	"github.com/ferry/ferry/catalog/interfaces"
	"github.com/ferry/ferry/catalog/keypairs"
	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/catalog/standbys"
	"github.com/ferry/ferry/conductor/admission"
	"github.com/ferry/ferry/conductor/placement"
	"github.com/ferry/ferry/conductor/volume"
	"github.com/ferry/ferry/db/accountdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/demand"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/operation"
	"github.com/ferry/ferry/internal/wire"
)

// Create admits as many builds as the quota allows, up to MaxCount, or none if that is fewer than MinCount. A
// server that fits on no host is admitted too, and ends in ERROR with the reason.
func (s *Service) Create(ctx context.Context, r wire.NewServer) error {
	template, place, err := s.describe(ctx, r)
	if err != nil {
		return err
	}
	return s.Gate.Create(ctx, r.Caller, r.ID, func(tx *gorm.DB) ([]serverdb.Server, error) {
		count, err := quotas.AdmitServers(tx, &template, max(r.MinCount, 1), max(r.MaxCount, 1))
		if err != nil {
			return nil, err
		}
		stored := template
		stored.Image, err = serverdb.StoreProperties(tx, template.Image)
		if err != nil {
			return nil, err
		}
		return draftBatch(stored, int(count), func(server *serverdb.Server) error {
			return interfaces.GiveAll(tx, r.Caller, server, r.Ports, r.SecurityGroups)
		})
	}, func(req *admission.Request) error {
		server := &req.Server
		machine, err := storeHardware(req.Tx, server, template.Image.Properties)
		if err != nil {
			return err
		}
		state := newBuild(server, machine.WithSeed(func(seed *vm.Seed) { seed.AdminPass = r.AdminPass }), place)
		err = cmp.Or(placement.StoreHints(req.Tx, r.Caller, state.Placement), standbys.ProtectIfAsked(req.Tx, server))
		if err != nil {
			return err
		}
		var reserved []volumedb.Volume
		if len(r.Volumes) > 0 {
			if reserved, err = s.reserveVolumes(req, r.Volumes, &state); err != nil {
				return err
			}
		}
		if err := admission.Start(req, s.build, operation.Create, state); err != nil {
			return err
		}
		return volume.HoldAll(req.Tx, reserved, req.Operation.ID)
	})
}

// storeHardware stores the hardware that a new server's flavor and image ask for. It has its ports already.
func storeHardware(tx *gorm.DB, server *serverdb.Server, properties map[string]string) (vm.Machine, error) {
	hardware, err := demand.Hardware(server.Flavor, properties, nil)
	if err != nil {
		return vm.Machine{}, err
	}
	return storeMachine(tx, server, hardware)
}

// storeMachine returns the machine to build, with the server's ports.
func storeMachine(tx *gorm.DB, server *serverdb.Server, hardware vm.Hardware) (vm.Machine, error) {
	if err := serverdb.SetHardware(tx, server.ID, hardware); err != nil {
		return vm.Machine{}, err
	}
	machine, err := serverdb.MachineOf(tx, server, server.Flavor)
	// An agent without the capability Ports looks for its bridges only among these needs.
	if hardware.Adopted == nil {
		machine.Hardware.Needs = demand.Unpinned(hardware, machine.Hardware.NICs).Needs
	}
	return machine, err
}

// draft checks a request and describes its server. It stores nothing.
func (s *Service) draft(read *gorm.DB, r wire.NewServer) (serverdb.Server, error) {
	tags, err := wire.TagSet(r.Tags)
	if err != nil {
		return serverdb.Server{}, err
	}
	flavor, err := flavors.Get(read, r.Caller, r.FlavorID)
	if err != nil {
		return serverdb.Server{}, fault.AsInvalid(err)
	}
	var key accountdb.Keypair
	if r.KeyName != "" {
		key, err = keypairs.Get(read, r.Caller.UserID, r.KeyName)
		if err != nil {
			return serverdb.Server{}, fault.AsInvalid(err)
		}
	}
	image, err := s.imageOf(read, r)
	if err != nil {
		return serverdb.Server{}, err
	}
	server := serverdb.Server{
		ID:            r.ID,
		Name:          r.Name,
		Description:   r.Description,
		Hostname:      r.Hostname,
		ProjectID:     r.Caller.ProjectID,
		UserID:        r.Caller.UserID,
		Flavor:        flavor.Copy(),
		Image:         image,
		Metadata:      r.Metadata,
		Tags:          tags,
		DiskConfig:    r.DiskConfig,
		VMState:       cloud.Building,
		ReservationID: r.ReservationID,
		AccessIPv4:    r.AccessIPv4,
		AccessIPv6:    canonicalAddress(r.AccessIPv6),
		KeyName:       key.Name,
		PublicKey:     key.PublicKey,
		UserData:      r.UserData,
	}
	server.Flavor.RootOnVolume = r.BootDevice() != nil
	return server, cmp.Or(checkMetadata(read, &server), server.Image.CheckFits(server.Flavor))
}

// resolveDemands refuses any demand of a new server that Ferry would not honour, and records the others in
// its flavor's Extras.
func (s *Service) resolveDemands(ctx context.Context, server *serverdb.Server, hints cloud.Hints) (vm.Machine, error) {
	flavor, properties := &server.Flavor, server.Image.Properties
	err := cmp.Or(s.placer.Check(ctx, demand.ExtraSpec, flavor.ExtraSpecs),
		s.placer.Check(ctx, demand.ImageProperty, properties),
		s.placer.Check(ctx, demand.Hint, hints.Pairs()))
	hardware, hardwareErr := demand.Hardware(*flavor, properties, nil)
	err = cmp.Or(err, hardwareErr)
	if err == nil {
		flavor.Extras, err = demand.Extras(*flavor, properties, hardware)
	}
	return vm.NewMachine(server.Name, *flavor, server.Image.Base, hardware), err
}

// draftBatch numbers the names of several servers, and gives each its ports. The first keeps the
// request's id.
func draftBatch(
	template serverdb.Server, count int, givePorts func(*serverdb.Server) error,
) (servers []serverdb.Server, _ error) {
	for i := range count {
		server := template
		server.LaunchIndex = i
		if i > 0 {
			server.ID = uuid.NewString()
		}
		if count > 1 {
			suffix := "-" + strconv.Itoa(i+1)
			server.Name = fmt.Sprintf("%.*s%s", cloud.MaxNameLength-len(suffix), template.Name, suffix)
		}
		server.Hostname = cmp.Or(template.Hostname, cloud.Hostname(server.Name, server.ID))
		if err := givePorts(&server); err != nil {
			return nil, err
		}
		servers = append(servers, server)
	}
	return servers, nil
}
