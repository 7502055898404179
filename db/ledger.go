package db

import (
	"fmt"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/ferry/ferry/internal/cloud"
)

// Claim is what a server holds on a host. A host's usage is the sum of its claims and nothing else.
type Claim struct {
	ServerID string          `gorm:"primaryKey"`
	Host     string          `gorm:"primaryKey"`
	Holds    cloud.Resources `gorm:"embedded"`
}

// Terms are what the scheduler assumed of a host.
type Terms struct {
	// Zone is the host's Zone column.
	Zone   string
	Ratios cloud.Ratios
}

// Denial is the ledger's refusal of a claim.
type Denial struct {
	// Summary is for the server's owner, and Reason for administrators.
	Summary, Reason string
}

func (d *Denial) Error() string { return d.Reason }

func deny(reason string) error { return &Denial{Summary: reason, Reason: reason} }

// Take records a claim if the host has room now, whatever the scheduler saw, or returns a *Denial.
// A server that already holds a claim there keeps the larger of each resource.
func Take(tx *gorm.DB, claim Claim, terms Terms) error {
	host, err := One[Host](Locked(Hosts(tx)).Where("name = ?", claim.Host), deny("is gone"))
	switch {
	case err != nil:
		return err
	case !host.Up():
		return deny("is down")
	case host.Disabled:
		return deny("is disabled")
	case host.Zone != terms.Zone:
		return deny("has just changed zone")
	}
	usage, err := Usages(tx.Where("host = ?", claim.Host))
	if err != nil {
		return err
	}
	held, err := One[Claim](tx.Where("server_id = ? AND host = ?", claim.ServerID, claim.Host), nil)
	if err != nil {
		return err
	}
	room := cloud.Capacity{Total: host.Total, Used: usage[host.Name].Used.Plus(host.Foreign), Ratios: terms.Ratios}
	for _, kind := range []cloud.Resource{cloud.RAM, cloud.CPU, cloud.Disk} {
		if short := room.Check(kind, &claim.Holds, &held.Holds); short.Lacks != 0 {
			return &Denial{Summary: short.Summary(), Reason: short.String()}
		}
	}
	claim.Holds = claim.Holds.Max(held.Holds)
	return tx.Clauses(clause.OnConflict{UpdateAll: true}).Create(&claim).Error
}

// Shrink lowers a claim to what the server keeps. It cannot raise one.
func Shrink(tx *gorm.DB, claim Claim) error {
	within := tx.Where("vcpus >= ? AND ram_mib >= ? AND disk_gib >= ?", claim.Holds.VCPUs, claim.Holds.RAMMiB, claim.Holds.DiskGiB)
	if err := Update(within, &claim, "vcpus", "ram_mib", "disk_gib"); err != nil {
		return fmt.Errorf("shrink the claim of %s on %s: %w", claim.ServerID, claim.Host, err)
	}
	return nil
}

// Release drops a server's claim on a host, if it has one.
func Release(tx *gorm.DB, serverID, host string) error {
	return tx.Where("server_id = ? AND host = ?", serverID, host).Delete(&Claim{}).Error
}

// Usage is the sum of a host's claims.
type Usage struct {
	Host    string
	Servers int64
	Used    cloud.Resources `gorm:"embedded"`
}

// Usages adds up, by host, the claims that query selects.
func Usages(query *gorm.DB) (map[string]Usage, error) {
	rows, err := All[Usage](query.Table("claims").Group("host").Select(
		"host, COUNT(*) AS servers, SUM(vcpus) AS vcpus, SUM(ram_mib) AS ram_mib, SUM(disk_gib) AS disk_gib"))
	byHost := make(map[string]Usage, len(rows))
	for _, row := range rows {
		byHost[row.Host] = row
	}
	return byHost, err
}
