package flavors

import (
	"context"

	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/catalogdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// Grants lists the projects that may use a private flavor.
func (c *Catalog) Grants(ctx context.Context, caller cloud.Caller, id string) ([]catalogdb.FlavorGrant, error) {
	f, err := Get(c.db.Read(ctx), caller, id)
	if err != nil {
		return nil, err
	}
	if f.Public {
		return nil, fault.New(fault.NotFound, "Access list not available for public flavors.")
	}
	return db.All[catalogdb.FlavorGrant](c.db.Read(ctx).Where("flavor_ordinal = ?", f.Ordinal).Order("project_id"))
}

// Grant lets a project use a private flavor. The caller has checked that the project exists.
func (c *Catalog) Grant(ctx context.Context, caller cloud.Caller, id, project string) error {
	_, err := c.change(ctx, caller, id, func(tx *gorm.DB, f *catalogdb.Flavor) error {
		if f.Public {
			return fault.New(fault.Conflict, "Flavor %s is public, so every project has access to it.", id)
		}
		return db.Insert(tx, &catalogdb.FlavorGrant{FlavorOrdinal: f.Ordinal, ProjectID: project},
			fault.New(fault.Conflict, "Project %s already has access to flavor %s.", project, id))
	})
	return err
}

// Withdraw removes a project's access to a private flavor.
func (c *Catalog) Withdraw(ctx context.Context, caller cloud.Caller, id, project string) error {
	_, err := c.change(ctx, caller, id, func(tx *gorm.DB, f *catalogdb.Flavor) error {
		result := tx.Where("flavor_ordinal = ? AND project_id = ?", f.Ordinal, project).Delete(&catalogdb.FlavorGrant{})
		if result.Error == nil && result.RowsAffected == 0 {
			return fault.New(fault.NotFound, "Project %s has no access to flavor %s.", project, id)
		}
		return result.Error
	})
	return err
}
