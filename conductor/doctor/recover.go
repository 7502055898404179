package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/conductor/agents"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/wire"
)

// unrecorded finds the guests that were built or unshelved after the backup from which the database was restored. They are
// marked busy, so that the other checks skip them until they are recorded.
func (chk *checker) unrecorded() {
	for i := range chk.hosts {
		for _, c := range chk.hosts[i].Copies {
			server, known := chk.servers[c.ServerID]
			neverBuilt := server.VMState == cloud.Errored && server.LaunchedAt == nil
			if chk.busy[c.ServerID] || known && !neverBuilt && server.VMState != cloud.ShelvedOffloaded {
				continue
			}
			if guests, _ := chk.locate(c.ServerID); len(guests) == 1 {
				chk.busy[c.ServerID] = true
				chk.problem("copy", guests[0].host.Name, c.ServerID,
					"has a guest on copy %s, but the database has no record of its build", guests[0].Copy).
					repairBy("record it from its host's journal").unrecorded = &guests[0]
			}
		}
	}
}

// recovery asks a host to describe a guest, and returns the write that records it as a server again.
func (s *Service) recovery(
	ctx context.Context, caller cloud.Caller, server serverdb.Server, guest hostCopy,
) (func(*gorm.DB) error, error) {
	machine, err := s.describe(ctx, guest)
	if err != nil {
		return nil, err
	}
	return func(tx *gorm.DB) (err error) {
		found := server
		if found.ID == "" {
			found, err = recreate(tx, caller, guest.ServerID, machine)
			if err != nil {
				return err
			}
		}
		if err := recordBase(tx, &found, machine.Base); err != nil {
			return err
		}
		found.Flavor, err = flavorOf(tx, guest, machine, found.Flavor)
		if err != nil {
			return err
		}
		found.Flavor.Extras = machine.Extras
		found.Host, found.Copy, found.Running = guest.host.Name, guest.Copy, guest.host.domainOf(found.ID).Running
		found.VMState, found.Fault, found.LaunchedAt = cloud.PowerState(found.Running), nil, new(db.Now())
		return errors.Join(
			db.Update(tx, &found, "flavor", "host", "copy", "running", "vm_state", "fault", "launched_at"),
			serverdb.SetHardware(tx, found.ID, machine.Hardware),
			ledger.Set(tx, ledger.Claim{ServerID: found.ID, Host: found.Host, Holds: found.Flavor.Needs(machine.Base)}),
		)
	}, nil
}

// recreate stores a server from what its host's journal knows. The journal does not say which user created
// it, so the caller becomes its user.
func recreate(tx *gorm.DB, caller cloud.Caller, id string, machine vm.Machine) (serverdb.Server, error) {
	seed := cmp.Or(machine.Seed, &vm.Seed{ProjectID: caller.ProjectID, Hostname: cloud.Hostname(machine.Name, id)})
	server := serverdb.Server{
		ID:          id,
		Name:        machine.Name,
		ProjectID:   seed.ProjectID,
		UserID:      caller.UserID,
		DiskConfig:  "MANUAL",
		Generation:  aboveAnyGeneration(),
		Hostname:    seed.Hostname,
		LaunchIndex: seed.LaunchIndex,
		KeyName:     seed.KeyName,
		PublicKey:   seed.PublicKey,
		Metadata:    seed.Metadata,
		UserData:    seed.UserData,
	}
	if err := networks.RecoverPorts(tx, &server, machine.Hardware.NICs); err != nil {
		return server, err
	}
	return server, tx.Create(&server).Error
}

// aboveAnyGeneration returns a generation that no agent can have seen. The time in milliseconds is higher
// than any generation reached by counting, and than any set by an earlier restore.
func aboveAnyGeneration() int64 { return time.Now().UnixMilli() }

func (s *Service) describe(ctx context.Context, guest hostCopy) (vm.Machine, error) {
	query := wire.CopyQuery{
		GuestQuery: wire.GuestQuery{ServerID: guest.ServerID}, CopyRef: wire.CopyRef{Copy: guest.Copy},
	}
	machine, err := agents.Ask(ctx, s.agents, guest.host.Name, wire.DescribeCopy, query)
	if err != nil {
		return machine, fmt.Errorf("ask %s about server %s: %w", guest.host.Name, guest.ServerID, err)
	}
	return machine, nil
}

// recordBase gives a server the image that has its guest's base, unless it has that already. With another base, its
// next move would put the overlay on the wrong one.
func recordBase(tx *gorm.DB, server *serverdb.Server, base cloud.Base) error {
	if server.Image.Base == base {
		return nil
	}
	image, err := db.One[catalogdb.Image](tx.Where("sha256 = ? AND sha256 <> ''", base.SHA256).Order("ordinal"), nil)
	if err != nil {
		return err
	}
	server.Image = image.Copy()
	server.Image.Base = base
	return serverdb.SetImage(tx, server.ID, server.Image)
}

// withMachine returns a write that first records the base and the hardware of a guest, which a rebuild may have changed.
func (s *Service) withMachine(
	ctx context.Context, server serverdb.Server, guest hostCopy, write func(*gorm.DB) error,
) (func(*gorm.DB) error, error) {
	machine, err := s.describe(ctx, guest)
	return func(tx *gorm.DB) error {
		found := server
		return cmp.Or(recordBase(tx, &found, machine.Base), write(tx), serverdb.SetHardware(tx, found.ID, machine.Hardware))
	}, err
}
