package quotas

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/accountdb"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

var ofServers = []Resource{Instances, Cores, RAM, Disk}

// Lock locks a project's quota, so that its other quota checks wait until the transaction ends. Call it
// before a check, or two requests could both pass the check and exceed the quota together.
func Lock(tx *gorm.DB, projectID string) error { return db.Lock(tx, "quota/"+projectID) }

// Allow refuses a total of keypairs, groups, group members or metadata items that is over the limit.
func Allow(query *gorm.DB, h Holder, resource Resource, total int64) error {
	limits, err := Limits(query, h)
	limit := limits[resource]
	if err == nil && limit != Unlimited && total > limit {
		return fault.New(fault.Forbidden, "Quota exceeded for %s: that would make %d, and the limit is %d.",
			resource, total, limit)
	}
	return err
}

// charged is what a server counts against the quotas of servers. Its volumes have quotas of their own.
func charged(flavor cloud.Flavor, base cloud.Base) cloud.Resources {
	flavor.VolumeGiB = 0
	return flavor.Needs(base)
}

// AdmitServers returns how many servers like this one its user may add, up to most. It returns an error if
// fewer than least fit in the quota.
func AdmitServers(tx *gorm.DB, like *serverdb.Server, least, most int64) (int64, error) {
	each := charged(like.Flavor, like.Image.Base)
	return admit(tx, Holder{ProjectID: like.ProjectID, UserID: like.UserID},
		Amounts{Instances: 1, Cores: each.VCPUs, RAM: each.RAMMiB, Disk: each.DiskGiB}, least, most)
}

// AdmitResize refuses growth beyond the quota of the server's owner, whoever asks for it.
func AdmitResize(tx *gorm.DB, server *serverdb.Server, to cloud.Flavor) error {
	more := charged(to, server.Image.Base).Minus(charged(server.Flavor, server.Image.Base))
	if max(more.VCPUs, more.RAMMiB, more.DiskGiB) <= 0 {
		return nil
	}
	growth := Amounts{Cores: more.VCPUs, RAM: more.RAMMiB, Disk: more.DiskGiB}
	_, err := admit(tx, Holder{ProjectID: server.ProjectID, UserID: server.UserID}, growth, 1, 1)
	return err
}

func admit(tx *gorm.DB, user Holder, each Amounts, least, most int64) (int64, error) {
	rows, err := limitRows(tx, user)
	if err != nil {
		return 0, err
	}
	holders := []Holder{{ProjectID: user.ProjectID}}
	// A user without limits of their own cannot exceed the project's before the project does, so needs no
	// check.
	if slices.ContainsFunc(rows, func(row accountdb.QuotaLimit) bool { return row.UserID != "" }) {
		holders = append(holders, user)
	}
	for _, h := range holders {
		limits := h.limitsIn(rows)
		if !slices.ContainsFunc(ofServers, func(r Resource) bool { return limits[r] != Unlimited }) {
			continue
		}
		usage, err := Count(tx, h)
		if err == nil && limits[Disk] != Unlimited {
			usage.InUse[Disk], usage.Reserved[Disk], err = countDisk(tx, h)
		}
		if err != nil {
			return 0, err
		}
		var over []string
		for _, r := range ofServers {
			if limits[r] == Unlimited || each[r] <= 0 {
				continue
			}
			fits := (limits[r] - usage.Total(r)) / each[r]
			most = min(most, fits)
			if fits < least {
				over = append(over,
					fmt.Sprintf("%s: Requested %d, but already used %d of %d %[1]s", r, least*each[r], usage.Total(r), limits[r]))
			}
		}
		if len(over) > 0 {
			return 0, fault.New(fault.Forbidden, "Quota exceeded for %s.", strings.Join(over, "; "))
		}
	}
	return most, nil
}

// Set changes the limits of a project or of a user in it. Without force it refuses a limit that is already
// exceeded.
func Set(tx *gorm.DB, h Holder, wanted Amounts, force bool) error {
	if err := Lock(tx, h.ProjectID); err != nil {
		return err
	}
	usage, err := CountAll(tx, h)
	if err != nil {
		return err
	}
	project, err := Limits(tx, Holder{ProjectID: h.ProjectID})
	if err != nil {
		return err
	}
	for _, r := range slices.Sorted(maps.Keys(wanted)) {
		limit := wanted[r]
		switch {
		case force:
		case limit != Unlimited && limit < usage.Total(r):
			return fault.New(fault.Invalid,
				"Quota limit %d for %s must be greater than or equal to already used and reserved %d.",
				limit, r, usage.Total(r))
		case h.UserID != "" && project[r] != Unlimited && (limit == Unlimited || limit > project[r]):
			return fault.New(fault.Invalid, "Quota limit %d for %s must be less than or equal to the project's, %d.",
				limit, r, project[r])
		}
	}
	return Store(tx, h, wanted)
}
