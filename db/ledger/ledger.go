// Package ledger owns the claims. A host's usage is the sum of its claims, and every new claim is checked
// under the host's row lock. Not for import by other programs.
package ledger

import (
	"cmp"
	"errors"
	"fmt"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
)

// Purpose says why a server holds a claim. The values are stored.
type Purpose string

// Guest is the purpose of the claims that follow from a server's flavor: one for its guest, and one for the
// other copy that a move makes or keeps. Only these claims count as servers on a host, and the doctor
// recomputes only these. A claim for any other purpose adds to the host's usage, and belongs to the feature
// that took it.
const Guest Purpose = "guest"

// Standby is the purpose of the claim for a server's standby, and for the room to start it. A guest that arrives
// on that host takes the same room, so the two claims count as the larger of them.
const Standby Purpose = "standby"

// Volume is the purpose of the claim of a local volume or snapshot that lies outside any server. The claim's ServerID
// is the id of the volume or the snapshot.
const Volume Purpose = "volume"

// Claim is what a server holds on a host for one purpose.
type Claim struct {
	ServerID string `gorm:"primaryKey"`
	Host     string `gorm:"primaryKey"`
	// Purpose defaults to Guest.
	Purpose Purpose         `gorm:"primaryKey;default:guest"`
	Holds   cloud.Resources `gorm:"embedded"`
}

func (c Claim) purpose() Purpose { return cmp.Or(c.Purpose, Guest) }

func (c Claim) sharesRoom() bool { return c.purpose() == Guest || c.Purpose == Standby }

func (c Claim) row(tx *gorm.DB) *gorm.DB {
	return tx.Where("server_id = ? AND host = ? AND purpose = ?", c.ServerID, c.Host, c.purpose())
}

func (c Claim) store(tx *gorm.DB) error {
	c.Purpose = c.purpose()
	if err := tx.Clauses(clause.OnConflict{UpdateAll: true}).Create(&c).Error; err != nil {
		return err
	}
	return hostdb.NoteChange(tx, c.Host)
}

// Guests narrows a query of claims to those for the purpose Guest.
func Guests(query *gorm.DB) *gorm.DB { return query.Where("claims.purpose = ?", Guest) }

// Assumptions are what the scheduler assumed of a host.
type Assumptions struct {
	// Zone is the host's Zone column.
	Zone   string
	Ratios cloud.Ratios
	// Load, if set, is the most that the host may carry before the claim.
	Load *cloud.Load
	// Group is the id of the server's group, if it is in one.
	Group string
	// GuestHost is where the guest is, if the claim is for its standby.
	GuestHost string
}

// Denial is the ledger's refusal of a claim.
type Denial struct {
	// Summary is for the server's owner, and Reason for administrators.
	Summary, Reason string
}

func (d *Denial) Error() string { return d.Reason }

func deny(reason string) error { return &Denial{Summary: reason, Reason: reason} }

// ErrHostChanged means that the host has room for the claim, but its load has grown since the scheduler
// ranked it.
var ErrHostChanged = errors.New("the host has been given more since it was ranked")

// Take records a claim if Check allows it. A server that already has a claim there for the same purpose keeps
// the larger of each resource.
func Take(tx *gorm.DB, claim Claim, assumptions Assumptions) error {
	held, err := Check(tx, claim, assumptions)
	if err != nil {
		return err
	}
	claim.Holds = claim.Holds.Max(held)
	return claim.store(tx)
}

// Check returns a *Denial unless the host has room now and the group's policy allows the claim, whatever the
// scheduler saw. The host and the group stay locked until the transaction ends. held is what the server
// already holds on the host for the same purpose.
func Check(tx *gorm.DB, claim Claim, assumptions Assumptions) (held cloud.Resources, err error) {
	group, err := GroupClaims(db.Locked(tx), tx, assumptions.Group)
	if err != nil {
		return held, err
	}
	if claim.Purpose == Standby && !group.AllowsStandby(claim.ServerID, assumptions.GuestHost, claim.Host) {
		return held, deny(group.StandbyRefusal())
	} else if claim.Purpose != Standby && !group.Allows(claim.ServerID, claim.Host) {
		summary, reason := group.Refusal(claim.Host)
		return held, &Denial{Summary: summary, Reason: reason}
	}
	host, err := db.One[hostdb.Host](db.Locked(hostdb.Query(tx)).Where("name = ?", claim.Host), deny("is gone"))
	switch {
	case err != nil:
		return held, err
	case !host.Up():
		return held, deny("is down")
	case host.Disabled:
		return held, deny("is disabled")
	case host.Zone != assumptions.Zone:
		return held, deny("has just changed zone")
	}
	claims, err := db.All[Claim](tx.Where("host = ?", claim.Host))
	if err != nil {
		return held, err
	}
	var own Claim
	var usage Usage
	// rooms has what each server holds for its guest and its standby together.
	rooms := map[string]cloud.Resources{}
	for _, other := range claims {
		adds := other.Holds
		if other.sharesRoom() {
			before := rooms[other.ServerID]
			rooms[other.ServerID] = before.Max(other.Holds)
			adds = rooms[other.ServerID].Minus(before)
		}
		usage.Used = usage.Used.Plus(adds)
		if other.Purpose == Guest {
			usage.Servers++
		}
		if other.ServerID == claim.ServerID && other.Purpose == claim.purpose() {
			own = other
		}
	}
	ownRoom := own.Holds
	if claim.sharesRoom() {
		ownRoom = rooms[claim.ServerID]
	}
	load := LoadOf(&host, usage)
	room := cloud.Capacity{Total: host.Total, Used: load.Used, Ratios: assumptions.Ratios}
	for _, kind := range []cloud.Resource{cloud.RAM, cloud.CPU, cloud.Disk} {
		if short := room.Check(kind, &claim.Holds, &ownRoom); short.Lacks != 0 {
			return held, &Denial{Summary: short.Summary(), Reason: short.String()}
		}
	}
	if assumptions.Load != nil && load.Exceeds(*assumptions.Load) {
		return held, ErrHostChanged
	}
	return own.Holds, nil
}

// Shrink lowers a claim to what the server keeps. It cannot raise one.
func Shrink(tx *gorm.DB, claim Claim) error {
	within := claim.row(tx).
		Where("vcpus >= ? AND ram_mib >= ? AND disk_gib >= ?", claim.Holds.VCPUs, claim.Holds.RAMMiB, claim.Holds.DiskGiB)
	if err := db.Update(within, &claim, "vcpus", "ram_mib", "disk_gib"); err != nil {
		return fmt.Errorf("shrink the claim of %s on %s: %w", claim.ServerID, claim.Host, err)
	}
	return hostdb.NoteChange(tx, claim.Host)
}

// Release drops a server's claim for its guest on a host, if it has one.
func Release(tx *gorm.DB, serverID, host string) error {
	return Set(tx, Claim{ServerID: serverID, Host: host})
}

// ReleaseAll drops a server's claims on a host, whatever their purpose.
func ReleaseAll(tx *gorm.DB, serverID, host string) error {
	if err := tx.Where("server_id = ? AND host = ?", serverID, host).Delete(&Claim{}).Error; err != nil {
		return err
	}
	return hostdb.NoteChange(tx, host)
}

// Usage is the sum of a host's claims.
type Usage struct {
	Host    string
	Servers int64
	Used    cloud.Resources `gorm:"embedded"`
}

// Usages adds up, by host, the claims that query selects.
func Usages(query *gorm.DB) (map[string]Usage, error) {
	rows, err := db.All[Usage](query.Table("claims").Group("host").Select(
		"host, SUM(purpose = ?) AS servers, "+sumOf("vcpus")+", "+sumOf("ram_mib")+", "+sumOf("disk_gib"), Guest))
	byHost := make(map[string]Usage, len(rows))
	for _, row := range rows {
		byHost[row.Host] = row
	}
	return byHost, err
}

// sumOf returns SQL that adds up a column. A standby adds only what it holds beyond its guest on the same host.
func sumOf(column string) string {
	return fmt.Sprintf(`SUM(CASE WHEN purpose <> '%[2]s' THEN %[1]s ELSE COALESCE((
		SELECT CASE WHEN claims.%[1]s > own.%[1]s THEN claims.%[1]s - own.%[1]s ELSE 0 END FROM claims own
		WHERE own.server_id = claims.server_id AND own.host = claims.host AND own.purpose = '%[3]s'
	), %[1]s) END) AS %[1]s`, column, Standby, Guest)
}

// GroupClaims returns a group's policy and the hosts on which its members hold claims. It reads the group
// through query, which may lock it, and the claims through tx. If id is "" or the group has been deleted, the
// result allows any host.
func GroupClaims(query, tx *gorm.DB, id string) (cloud.Group, error) {
	if id == "" {
		return cloud.Group{}, nil
	}
	row, err := db.One[serverdb.ServerGroup](query.Where("id = ?", id), nil)
	if err != nil || row.ID == "" {
		return cloud.Group{}, err
	}
	claims, err := db.All[struct {
		ServerID, Host, GuestHost string
		Purpose                   Purpose
	}](serverdb.Members(tx, id).Joins("JOIN claims ON claims.server_id = servers.id").
		Select("claims.server_id, claims.host, claims.purpose, servers.host AS guest_host").Order("servers.ordinal"))
	group := cloud.Group{Policy: row.Policy, MaxPerHost: row.MaxPerHost, Members: map[string][]string{}}
	for _, claim := range claims {
		switch claim.Purpose {
		case Guest:
			group.Members[claim.Host] = append(group.Members[claim.Host], claim.ServerID)
		case Standby:
			group.Standbys = append(group.Standbys,
				cloud.MemberStandby{ServerID: claim.ServerID, Host: claim.Host, GuestHost: claim.GuestHost})
		}
	}
	return group, err
}

// Set records what a server already holds, whether or not the host has room for it. If the claim holds
// nothing, it is deleted.
func Set(tx *gorm.DB, claim Claim) error {
	if claim.Holds == (cloud.Resources{}) {
		return errors.Join(claim.row(tx).Delete(&Claim{}).Error, hostdb.NoteChange(tx, claim.Host))
	}
	if _, err := db.One[hostdb.Host](db.Locked(tx).Select("id").Where("name = ?", claim.Host), nil); err != nil {
		return err
	}
	return claim.store(tx)
}

// LoadOf returns a host's load: its claims, its reserved resources, and the guests that are not Ferry's.
func LoadOf(h *hostdb.Host, claims Usage) cloud.Load {
	return cloud.Load{Servers: claims.Servers, Used: claims.Used.Plus(h.Foreign).Plus(h.Facts.Reserved)}
}
