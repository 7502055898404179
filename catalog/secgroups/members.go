// Package secgroups keeps security groups and their rules. A function that takes a transaction needs one that holds
// networkdb.Lock. Not for import by other programs.
package secgroups

import (
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/fault"
)

// MaxPerPort is how many groups a port may be in.
const MaxPerPort = 64

func notFound(id string) error {
	return networkdb.Refuse(fault.NotFound, "SecurityGroupNotFound", "Security group %s does not exist.", id)
}

func checkCount(groups int) error {
	if groups > MaxPerPort {
		return fault.New(fault.Invalid, "A port may be in at most %d security groups, not %d.", MaxPerPort, groups)
	}
	return nil
}

// CheckIDs refuses groups that one port of the project could not be in.
func CheckIDs(read *gorm.DB, projectID string, ids []string) error {
	if err := checkCount(len(ids)); err != nil || len(ids) == 0 {
		return err
	}
	groups, err := db.All[networkdb.SecurityGroup](read.Where("project_id = ? AND id IN ?", projectID, ids))
	if err != nil {
		return err
	}
	for _, id := range ids {
		at := slices.IndexFunc(groups, func(g networkdb.SecurityGroup) bool { return g.ID == id })
		if at < 0 {
			return notFound(id)
		} else if groups[at].Stateless != groups[0].Stateless {
			return fault.New(fault.Conflict,
				"A port cannot be in both security groups %s and %s, because only one of them is stateful.", groups[0].ID, id)
		}
	}
	return nil
}

// Resolve returns the sorted ids of a project's groups, which are given by name or id, and checks them as CheckIDs
// does. It makes the default group if that is named.
func Resolve(tx *gorm.DB, projectID string, namesOrIDs []string) ([]string, error) {
	if err := checkCount(len(namesOrIDs)); err != nil {
		return nil, err
	}
	ids := make([]string, len(namesOrIDs))
	for i, name := range namesOrIDs {
		var err error
		if ids[i], err = resolve(tx, projectID, name); err != nil {
			return nil, err
		}
	}
	slices.Sort(ids)
	ids = slices.Compact(ids)
	return ids, CheckIDs(tx, projectID, ids)
}

func resolve(tx *gorm.DB, projectID, name string) (string, error) {
	if name == DefaultName {
		return DefaultID(tx, projectID)
	}
	var ids []string
	err := tx.Model(&networkdb.SecurityGroup{}).Where("project_id = ? AND (id = ? OR name = ?)", projectID, name, name).
		Order("ordinal").Pluck("id", &ids).Error
	switch {
	case err != nil:
		return "", err
	case slices.Contains(ids, name):
		return name, nil
	case len(ids) == 0 || name == "":
		return "", notFound(name)
	case len(ids) > 1:
		return "", fault.New(fault.Conflict, "%d security groups have the name %s. Give the id of one, such as %s.",
			len(ids), name, ids[0])
	}
	return ids[0], nil
}
