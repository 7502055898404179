package identity

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/catalog/secgroups"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/accountdb"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// describeOwned names the first few rows of a query for an error message, as in "servers (a, b, 3 more)". It
// returns "" if there are no rows.
func describeOwned(query *gorm.DB, kind string) (string, error) {
	const maxNamed = 5
	var names []string
	err := query.Order("ordinal").Pluck("CASE name WHEN '' THEN id ELSE name END", &names).Error
	if err != nil || len(names) == 0 {
		return "", err
	}
	if more := len(names) - maxNamed; more > 0 {
		names = append(names[:maxNamed], fmt.Sprint(more, " more"))
	}
	return fmt.Sprintf("%s (%s)", kind, strings.Join(names, ", ")), nil
}

// DeleteProject removes a project with its grants, groups, credentials, tokens, quotas and unused security groups. It
// refuses a project that still has servers or images, because those hold somebody's data. Its volumes and networks are
// kept for an administrator, since OpenStack's clients expect to delete a project that has left some behind.
func (d *Directory) DeleteProject(ctx context.Context, id string) error {
	return d.db.Tx(ctx, func(tx *gorm.DB) error {
		project, err := db.One[accountdb.Project](db.Locked(tx).Where("id = ?", id), notFound("project", id))
		if err := cmp.Or(err, quotas.Lock(tx, id)); err != nil {
			return err
		}
		servers, serversErr := describeOwned(tx.Table("servers").
			Where("project_id = ? AND vm_state <> ? AND task_state <> ?", id, cloud.Deleted, cloud.Deleting), "servers")
		images, imagesErr := describeOwned(tx.Table("images").
			Where("project_id = ? AND visibility <> 'deleted'", id), "images")
		if err := cmp.Or(serversErr, imagesErr); err != nil {
			return err
		}
		if servers != "" && images != "" {
			servers += " and "
		}
		if servers+images != "" {
			return fault.New(fault.Conflict,
				"Project %s still has %s. Delete them first, or give the images to another project.",
				project.Name, servers+images)
		}
		for _, table := range []string{
			"role_grants", "flavor_grants", "image_members", "server_groups", "application_credentials", "tokens",
			"volume_type_access",
		} {
			if err := tx.Exec("DELETE FROM "+table+" WHERE project_id = ?", id).Error; err != nil {
				return err
			}
		}
		if err := cmp.Or(networkdb.Lock(tx), secgroups.DeleteUnused(tx, id)); err != nil {
			return err
		}
		return errors.Join(tx.Exec("UPDATE users SET default_project_id = '' WHERE default_project_id = ?", id).Error,
			quotas.Reset(tx, quotas.Holder{ProjectID: id}), tx.Delete(&project).Error)
	})
}

// DeleteUser removes a user, and everything that would let somebody act as that user. Servers keep their
// copies of the user's public keys.
func (d *Directory) DeleteUser(ctx context.Context, id string) error {
	user, err := d.User(ctx, id)
	if err != nil {
		return err
	}
	return d.db.Tx(ctx, func(tx *gorm.DB) error {
		for _, table := range []string{"role_grants", "application_credentials", "tokens", "keypairs", "quota_limits"} {
			if err := tx.Exec("DELETE FROM "+table+" WHERE user_id = ?", id).Error; err != nil {
				return err
			}
		}
		return tx.Delete(&user).Error
	})
}
