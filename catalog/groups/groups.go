// Package groups keeps server groups. The ledger enforces their rules. Not for import by other programs.
package groups

import (
	"cmp"
	"context"

	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// Group is a server group and the ids of its members, oldest first.
type Group struct {
	serverdb.ServerGroup
	Members []string
}

// Create adds a group, of the given name and rule, to the caller's project.
func Create(ctx context.Context, database *db.DB, caller cloud.Caller, g serverdb.ServerGroup) (Group, error) {
	err := cloud.CheckName("name", g.Name)
	switch {
	case err != nil:
		return Group{}, err
	case !g.Policy.Known():
		return Group{}, fault.New(fault.Invalid,
			"The policy %q is not one of affinity, anti-affinity, soft-affinity and soft-anti-affinity.", g.Policy)
	case g.MaxPerHost != 0 && g.Policy != cloud.AntiAffinity:
		return Group{}, fault.New(fault.Invalid, "Only the anti-affinity policy takes the rule max_server_per_host.")
	}
	g.ID, g.ProjectID, g.UserID = uuid.NewString(), caller.ProjectID, caller.UserID
	return Group{ServerGroup: g}, database.Tx(ctx, func(tx *gorm.DB) error {
		if err := quotas.Lock(tx, g.ProjectID); err != nil {
			return err
		}
		owner := quotas.Holder{ProjectID: g.ProjectID, UserID: g.UserID}
		count, err := Count(tx, g.ProjectID)
		if err := cmp.Or(err, quotas.Allow(tx, owner, quotas.Groups, count+1)); err != nil {
			return err
		}
		return tx.Create(&g).Error
	})
}

// Count returns how many groups a project has.
func Count(read *gorm.DB, projectID string) (count int64, err error) {
	err = read.Model(&serverdb.ServerGroup{}).Where("project_id = ?", projectID).Count(&count).Error
	return count, err
}

// Admit refuses a new member if the group is already at its quota of members. It locks the group, so other
// admissions wait until the transaction ends.
func Admit(tx *gorm.DB, caller cloud.Caller, id string) error {
	g, err := Find(db.Locked(tx), caller, id)
	if err != nil {
		return fault.AsInvalid(err)
	}
	var members int64
	if err := serverdb.Members(tx, id).Count(&members).Error; err != nil {
		return err
	}
	return quotas.Allow(tx, quotas.Holder{ProjectID: g.ProjectID, UserID: caller.UserID}, quotas.GroupMembers, members+1)
}

// Find returns a group without its members. Another project's group is reported as not found.
func Find(query *gorm.DB, caller cloud.Caller, id string) (serverdb.ServerGroup, error) {
	missing := fault.New(fault.NotFound, "Instance group %s could not be found.", id)
	g, err := db.One[serverdb.ServerGroup](query.Where("id = ?", id), missing)
	if err == nil && !caller.CanSee(g.ProjectID) {
		return serverdb.ServerGroup{}, missing
	}
	return g, err
}

// Get is like Find, but also reads the members.
func Get(read *gorm.DB, caller cloud.Caller, id string) (Group, error) {
	row, err := Find(read, caller, id)
	if err != nil {
		return Group{}, err
	}
	found, err := withMembers(read, []serverdb.ServerGroup{row})
	return found[0], err
}

// List returns a page of a project's groups, oldest first. If projectID is "", it lists every project's.
func List(read *gorm.DB, projectID string, offset, limit int) ([]Group, error) {
	rows, err := db.All[serverdb.ServerGroup](read.Where(&serverdb.ServerGroup{ProjectID: projectID}).
		Order("ordinal").Offset(offset).Limit(limit))
	if err != nil {
		return nil, err
	}
	return withMembers(read, rows)
}

func withMembers(read *gorm.DB, rows []serverdb.ServerGroup) ([]Group, error) {
	ids := make([]string, len(rows))
	for i, row := range rows {
		ids[i] = row.ID
	}
	hints, err := db.All[serverdb.ServerHint](serverdb.Members(read, ids...).
		Select("server_hints.server_id, server_hints.group_id").Order("servers.ordinal"))
	members := map[string][]string{}
	for _, hint := range hints {
		members[hint.GroupID] = append(members[hint.GroupID], hint.ServerID)
	}
	list := make([]Group, len(rows))
	for i, row := range rows {
		list[i] = Group{row, members[row.ID]}
	}
	return list, err
}

// IDsOfServer returns the ids of the groups that a server is in. The slice has at most one id, and is never nil.
func IDsOfServer(read *gorm.DB, serverID string) ([]string, error) {
	ids := []string{}
	err := read.Model(&serverdb.ServerGroup{}).
		Where("id IN (SELECT group_id FROM server_hints WHERE server_id = ?)", serverID).Pluck("id", &ids).Error
	return ids, err
}

// Delete removes a group. Its members stay where they are, and are free to move.
func Delete(ctx context.Context, database *db.DB, caller cloud.Caller, id string) error {
	return database.Tx(ctx, func(tx *gorm.DB) error {
		g, err := Find(db.Locked(tx), caller, id)
		if err != nil {
			return err
		}
		return tx.Delete(&g).Error
	})
}
