package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/conductor/runner"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/db/failoverdb"
	"github.com/ferry/ferry/db/fencedb"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/operationdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// AfterRestore prepares a database that was restored from a backup, and returns how many operations it has
// ended. If those were resumed, they would act on a state that the hosts have since left, and might start a
// second copy. So might a failover, which is therefore disarmed if it is enabled.
func AfterRestore(ctx context.Context, database *db.DB, failoverEnabled bool) (ended int, err error) {
	cause := fault.New(fault.Cancelled, "the database was restored from a backup")
	err = database.Tx(ctx, func(tx *gorm.DB) error {
		var unfinished []int64
		err := tx.Model(&operationdb.Operation{}).Where("state IN ?", operationdb.Unfinished).Pluck("id", &unfinished).Error
		for _, id := range unfinished {
			err = cmp.Or(err, runner.Supersede(tx, id, cause))
		}
		ended = len(unfinished)
		if failoverEnabled {
			err = cmp.Or(err, failoverdb.Disarm(tx, "ferry", cause.Message))
		}
		moves := func() *gorm.DB { return tx.Model(&serverdb.Move{}) }
		servers := func() *gorm.DB { return tx.Model(&serverdb.Server{}) }
		const undecided = "EXISTS (SELECT 1 FROM moves WHERE server_id = servers.id AND status = ?)"
		return cmp.Or(err, endProofs(tx), abandonVolumes(tx, cause),
			tx.Model(&failoverdb.Failover{}).Where("finished_at IS NULL").Updates(
				&failoverdb.Failover{State: failoverdb.Incomplete, Outcome: cause.Message, FinishedAt: new(db.Now())}).Error,
			moves().Where("status IN ?", cloud.MovesUnderWay).Update("status", cloud.MoveFailed).Error,
			moves().
				Where("status = ? AND old_copy <> new_copy", cloud.Reverting).
				Where("old_copy = (SELECT copy FROM servers WHERE servers.id = server_id)").
				Update("status", cloud.Reverted).Error,
			moves().Where("status IN ?", []cloud.MoveStatus{cloud.Confirming, cloud.Reverting}).
				Update("status", cloud.MoveFinished).Error,
			servers().Where("vm_state = ? AND NOT "+undecided, cloud.Resized, cloud.MoveFinished).
				Update("vm_state",
					gorm.Expr("CASE WHEN running THEN ? ELSE ? END", cloud.PowerState(true), cloud.PowerState(false))).Error,
			servers().Where("vm_state = ?", cloud.Building).
				Updates(&serverdb.Server{VMState: cloud.Errored, Fault: cause}).Error,
			tx.Model(&hostdb.Operation{}).Where("state IN ?", hostop.HoldingHosts).
				Updates(&hostdb.Operation{State: hostop.Cancelled, Outcome: cause.Message, FinishedAt: new(db.Now())}).Error,
			tx.Exec("UPDATE servers SET generation = ?, operation_id = 0, task_state = ? WHERE vm_state <> ?",
				aboveAnyGeneration(), cloud.NoTask, cloud.Deleted).Error,
		)
	})
	return ended, err
}

// endProofs forgets that hosts were off, since any of them may have been turned on after the backup.
func endProofs(tx *gorm.DB) error {
	fenced, err := db.All[hostdb.Host](db.Locked(tx).Where("fence_id <> 0"))
	for i := range fenced {
		err = cmp.Or(err, fencedb.EndProof(tx, &fenced[i], fencedb.Withdrawn))
	}
	return err
}

// hostCopy is a copy and the host that has it.
type hostCopy struct {
	host *hostView
	wire.InventoryCopy
}

// locate sorts a server's whole copies into those that could be its guest and the others. It returns none
// while any host is unreachable. A copy is sealed before another may start, so one that is not sealed is the
// guest.
func (chk *checker) locate(serverID string) (guests, others []hostCopy) {
	for i := range chk.hosts {
		host := &chk.hosts[i]
		if host.unreachable != nil {
			return nil, nil
		}
		for _, c := range host.Copies {
			switch {
			// A live migration can make a copy the guest with no word from a conductor.
			case c.ServerID != serverID, c.Arriving && (!c.Live || c.Sealed):
			case !c.Sealed && !c.Arriving && c.Damage == "" && host.domainOf(serverID).Copy == c.Copy:
				guests = append(guests, hostCopy{host, c})
			default:
				others = append(others, hostCopy{host, c})
			}
		}
	}
	return guests, others
}

// checkMisplaced looks for the guest of a server whose own copy is missing or sealed, as happens when the
// server has moved since a backup.
func (chk *checker) checkMisplaced(server serverdb.Server, f *finding) {
	guests, others := chk.locate(server.ID)
	if len(guests) == 1 {
		chk.offerRelocation(server, guests[0], f)
	} else if len(guests) == 0 && len(others) == 1 && others[0].Copy == server.Copy && !others[0].Quarantined {
		f.repairBy("lift the seal, since no other host has a copy that could have run").hostRepair = &repairState{
			Host: server.Host, Copy: server.Copy, Define: true,
		}
	}
}

// offerRelocation offers to record where the guest really is. The doctor's next run corrects the ledger.
func (chk *checker) offerRelocation(server serverdb.Server, guest hostCopy, f *finding) {
	move, undecided := chk.undecided[server.ID]
	remedy := fmt.Sprintf("record that its guest is copy %s on %s", guest.Copy, guest.host.Name)
	f.relocated = &guest
	f.repairBy(remedy).write = func(tx *gorm.DB) error {
		server, err := db.One[serverdb.Server](tx.Where("id = ?", server.ID), db.ErrNoRow)
		if err != nil {
			return err
		}
		machine, err := serverdb.MachineOf(tx, &server, server.Flavor)
		if err != nil {
			return err
		}
		flavor, err := flavorOf(tx, guest, machine, server.Flavor, move.OldFlavor)
		if err != nil {
			return err
		}
		move.Status = cloud.Confirmed
		if guest.Copy == move.OldCopy {
			move.Status = cloud.Reverted
		}
		if undecided {
			err = db.Update(tx, &move, "status")
		}
		running := guest.host.domainOf(server.ID).Running
		found := serverdb.Server{
			ID:      server.ID,
			Host:    guest.host.Name,
			Copy:    guest.Copy,
			Flavor:  flavor,
			Running: running,
			VMState: cloud.PowerState(running),
		}
		return cmp.Or(err, db.Update(tx, &found, "host", "copy", "flavor", "running", "vm_state", "frozen"))
	}
}

// flavorOf finds a flavor of the guest's size. It tries the likely ones first, and then the catalogue.
func flavorOf(tx *gorm.DB, guest hostCopy, machine vm.Machine, likely ...cloud.Flavor) (cloud.Flavor, error) {
	catalogue, err := db.All[catalogdb.Flavor](tx.Order("ordinal"))
	for _, flavor := range catalogue {
		likely = append(likely, flavor.Copy())
	}
	for _, flavor := range likely {
		flavor.RootOnVolume = machine.BootsFromVolume()
		if vm.NewMachine("", flavor, machine.Base, machine.Hardware).Size() == guest.Size {
			return flavor, err
		}
	}
	return cloud.Flavor{}, cmp.Or(err,
		error(fault.New(fault.Conflict, "Server %s now has %s. Create a flavor of that size, and repair again.",
			guest.ServerID, guest.Size)))
}

// hasOwnCopy reports whether the copy that the database names is on the server's host and is not sealed. It
// is also true for a server that should have no copy.
func (chk *checker) hasOwnCopy(server serverdb.Server) bool {
	return len(chk.expectedCopies(server)) == 0 || slices.ContainsFunc(chk.hosts, func(host hostView) bool {
		c, has := host.copyOf(server.ID, server.Copy)
		return host.Name == server.Host && has && !c.Sealed
	})
}
