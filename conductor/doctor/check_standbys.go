package doctor

import (
	"path/filepath"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/ferry/ferry/db/standbydb"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
)

// standbyKey names a standby on a host.
type standbyKey struct{ host, serverID, copy string }

// standbyView is a standby's row. steady means that it was the same before and after the hosts were asked.
type standbyView struct {
	standbydb.Standby
	steady bool
}

// addStandbys records the rows from before and after the hosts were asked, and takes the standbys out of the
// hosts' copies and domains, so that no other check or repair can touch one. A sealed copy that is about to become
// a standby counts as one.
func (v *view) addStandbys(before, after []standbydb.Standby) {
	v.standbys = map[standbyKey]standbyView{}
	for _, row := range before {
		v.standbys[standbyKey{row.Host, row.ServerID, row.Copy}] = standbyView{Standby: row}
	}
	for _, row := range after {
		key := standbyKey{row.Host, row.ServerID, row.Copy}
		earlier := v.standbys[key]
		v.standbys[key] = standbyView{row, earlier.State == row.State && earlier.Present == row.Present}
	}
	for i := range v.hosts {
		host := &v.hosts[i]
		recorded := func(serverID, copyID string) bool {
			_, has := v.standbys[standbyKey{host.Name, serverID, copyID}]
			return has
		}
		host.Copies = slices.DeleteFunc(host.Copies, func(c wire.InventoryCopy) bool {
			is := c.Standby || c.Sealed && recorded(c.ServerID, c.Copy)
			if is {
				host.standbys = append(host.standbys, c)
			}
			return is
		})
		host.Domains = slices.DeleteFunc(host.Domains, func(d wire.InventoryDomain) bool {
			return !d.Running && recorded(d.ID, d.Copy)
		})
	}
}

// standbyDirs lists the directories that are standbys', or may have been while the hosts were asked.
func (v *view) standbyDirs() (dirs []string) {
	for key := range v.standbys {
		dirs = append(dirs, key.serverID+"."+key.copy)
	}
	for _, host := range v.hosts {
		for _, c := range host.standbys {
			dirs = append(dirs, c.Dir)
		}
	}
	return dirs
}

// checkStandbys compares a host's standbys with their rows. It repairs nothing, since a standby that the database
// does not know of may be the last copy of a server.
func (chk *checker) checkStandbys(host *hostView) {
	has := map[standbyKey]bool{}
	for _, c := range host.standbys {
		key := standbyKey{host.Name, c.ServerID, c.Copy}
		has[key] = true
		row, known := chk.standbys[key]
		path := filepath.Join(host.Path, c.Dir)
		switch {
		case chk.busy[c.ServerID]:
		case !known:
			f := chk.problem(kindStandby, host.Name, c.ServerID,
				"has a standby in %s, which the database does not know of", path)
			f.copy, f.Remedy = c, "it is left alone; `ferry doctor --discard "+c.ServerID+"` deletes it"
		case row.steady && row.State == standbydb.Dropped:
			chk.note(kindStandby, host.Name, c.ServerID, "has a standby in %s that its host has yet to delete", path)
		}
	}
	for key, row := range chk.standbys {
		if key.host == host.Name && row.steady && row.State == standbydb.Kept && row.Present && !has[key] &&
			!chk.busy[key.serverID] {
			chk.problem(kindStandby, host.Name, key.serverID, "should have a standby here, but the journal has none").
				advise("wait for it to be made again")
		}
	}
}

// offerToDrop lets a standby that the database does not know of be deleted, if the server is gone or has its own
// copy.
func (chk *checker) offerToDrop(f *finding) error {
	if !chk.hasOwnCopy(chk.servers[f.ServerID]) {
		return fault.New(fault.Conflict,
			"The server's own copy has not been found, so the standby on %s may be the only one.", f.Host)
	}
	dropped := standbydb.Standby{ServerID: f.ServerID, Host: f.Host, Copy: f.copy.Copy, State: standbydb.Dropped}
	f.repairBy("delete it").write = func(tx *gorm.DB) error {
		return tx.Clauses(clause.OnConflict{DoNothing: true}).Create(new(dropped)).Error
	}
	return nil
}
