package hosts

import (
	"cmp"
	"errors"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/db/fencedb"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/ledger"
	"github.com/ferry/ferry/db/standbydb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// Remove deletes a host, together with any claims that deleted servers still have on it. It refuses a host
// whose agent is still reporting, on which any other server has a claim, or which has volumes unless loseVolumes is
// set. If the agent comes back later, it registers as a new host.
func Remove(tx *gorm.DB, name string, loseVolumes bool) error {
	host, err := Get(db.Locked(tx), name)
	if err != nil {
		return err
	}
	occupied, err := db.Exists[ledger.Claim](tx.Where("host = ? AND purpose <> ?", name, ledger.Standby).
		Where("server_id IN (SELECT id FROM servers WHERE vm_state <> ?)", cloud.Deleted))
	switch {
	case err != nil:
		return err
	case occupied:
		return fault.New(fault.Conflict,
			"Host %s still has servers, or the old copies of unconfirmed moves. Move or delete them first.", name)
	case host.Alive:
		return fault.New(fault.Conflict,
			"The agent of host %s is still reporting, and would register again. Stop it first.", name)
	}
	if err := cmp.Or(standbydb.ForgetHost(tx, name), giveVolumesUp(tx, name, loseVolumes)); err != nil {
		return err
	}
	return errors.Join(
		fencedb.EndProof(tx, &host, fencedb.Withdrawn),
		tx.Delete(&fencedb.FenceCheck{Host: name}).Error,
		tx.Where("host = ?", name).Delete(&ledger.Claim{}).Error,
		tx.Where("host = ?", name).Delete(&catalogdb.AggregateHost{}).Error,
		tx.Delete(&hostdb.Host{ID: host.ID}).Error,
		hostdb.NoteChange(tx, name),
	)
}
