package invariant

import (
	"cmp"
	"encoding/json"
	"path/filepath"
	"slices"

	"github.com/ferry/ferry/compute/journal"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/standbydb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/durable"
)

// standbys checks that exactly the protected servers have a standby or a reason why not, that each is whole on a
// host which could take over, and that the dropped ones are gone.
func (c *check) standbys() error {
	read := c.DB.Read(c.ctx)
	protections, protectionsErr := db.All[standbydb.Protection](read)
	rows, rowsErr := db.All[standbydb.Standby](read)
	known, err := db.All[hostdb.Host](hostdb.Query(read))
	hosts := map[string]*hostdb.Host{}
	for i := range known {
		hosts[known[i].Name] = &known[i]
	}
	for _, protection := range protections {
		if r := c.records[protection.ServerID]; r == nil || r.VMState == cloud.Deleted {
			c.fail("leftover: %s is deleted, but protected", protection.ServerID)
		} else {
			r.protection = protection
		}
	}
	for _, row := range rows {
		switch r := c.records[row.ServerID]; {
		case row.State == standbydb.Dropped:
			c.fail("leftover: the dropped standby %s of %s on %s", row.Copy, row.ServerID, row.Host)
		case r == nil || r.protection.ServerID == "" || r.standby.Copy != "" || hosts[row.Host] == nil:
			c.fail("leftover: the standby %s of %s on %s, which nobody wants", row.Copy, row.ServerID, row.Host)
		default:
			r.standby = row
		}
	}
	for _, r := range c.records {
		if r.standby.Copy != "" {
			c.standbyIsUsable(r, hosts[r.Host], hosts[r.standby.Host])
		} else if len(r.standbyClaims) > 0 {
			c.fail("claims: %s is charged %v for a standby, but has none", r.ID, r.standbyClaims)
		} else if r.protection.ServerID != "" && r.protection.Problem == nil && r.placed() && hosts[r.Host].Up() &&
			r.VMState != cloud.Resized && !r.VMState.IsShelved() {
			c.fail("standby: %s is protected, and has neither a standby nor a reason", r.ID)
		}
	}
	return cmp.Or(protectionsErr, rowsErr, err)
}

func (c *check) standbyIsUsable(r *record, guestHost, host *hostdb.Host) {
	standby := &r.standby
	if guestHost == nil || !standby.Serves(&r.Server) || guestHost.Zone != host.Zone {
		c.fail("standby: that of %s on %s could not take over from %q", r.ID, host.Name, r.Host)
		return
	}
	needs, held := r.Flavor.Needs(r.Image.Base), r.standbyClaims[host.Name]
	settled := guestHost.Up() && host.Up() && !host.Disabled && r.protection.Problem == nil
	if len(r.standbyClaims) != 1 || held == (cloud.Resources{}) ||
		settled && held != needs && (r.VMState != cloud.Resized || held.Max(needs) != held) {
		c.fail("claims: %s is charged %v for its standby on %s, but needs %v", r.ID, r.standbyClaims, host.Name, needs)
	}
	if settled && standby.Instant == nil && standby.Problem == nil && standby.HostProblem == nil {
		c.fail("standby: that of %s on %s is not whole, and nothing says why", r.ID, host.Name)
	}
	at := slices.IndexFunc(c.Hosts, func(h Host) bool { return h.Host == host.Name })
	if at < 0 {
		return
	}
	file := durable.DoubleBufferedFile{Path: filepath.Join(c.Hosts[at].StatePath, "journal", r.ID+".json")}
	encoded, err := file.Read()
	var journalled journal.Record
	err = cmp.Or(err, json.Unmarshal(encoded, &journalled))
	var whole bool
	for _, own := range journalled.Copies {
		if own.ID == standby.Copy && own.Role == journal.Standby {
			r.standbyDir, whole = filepath.Join(c.Hosts[at].instances(), own.Dir), !own.Point.At.IsZero()
		}
	}
	if standby.Instant != nil && !whole {
		c.fail("lost data: the journal of %s on %s lacks the whole standby %s: %v", r.ID, host.Name, standby.Copy, err)
	}
}
