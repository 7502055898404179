package volumes

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/ferry/ferry/catalog/quotas"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/volumedb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

func visibleTypes(query *gorm.DB, caller cloud.Caller) *gorm.DB {
	if caller.Admin() {
		return query
	}
	return query.Where("public OR id IN (SELECT type_id FROM volume_type_access WHERE project_id = ?)", caller.ProjectID)
}

// GetType finds a type that the caller may use, by its id or else by its name. "" means the default type.
func GetType(query *gorm.DB, caller cloud.Caller, nameOrID string) (volumedb.Type, error) {
	nameOrID = cmp.Or(nameOrID, volumedb.LocalTypeID)
	found, err := db.All[volumedb.Type](visibleTypes(query, caller).Where("id = ? OR name = ?", nameOrID, nameOrID))
	if err != nil || len(found) == 0 {
		return volumedb.Type{}, cmp.Or[error](err,
			fault.New(fault.NotFound, "Volume type %s could not be found.", nameOrID))
	}
	return found[max(0, slices.IndexFunc(found, func(t volumedb.Type) bool { return t.ID == nameOrID }))], nil
}

// TypeForVolume is like GetType, but refuses a type whose extra specs ask for what no backend gives. Given
// db.Locked, it keeps the type from being changed or deleted until the transaction ends.
func TypeForVolume(query *gorm.DB, caller cloud.Caller, nameOrID string) (volumedb.Type, error) {
	t, err := GetType(query, caller, nameOrID)
	if err != nil {
		return t, err
	}
	return t, checkDemands(&t)
}

// maxTypes bounds the lists of types, which are read whole.
const maxTypes = 1000

// Types lists the types that the caller may use, oldest first.
func Types(query *gorm.DB, caller cloud.Caller) ([]volumedb.Type, error) {
	return db.All[volumedb.Type](visibleTypes(query, caller).Order("ordinal"))
}

// TypeNames maps the id of every type to its name.
func TypeNames(query *gorm.DB) (map[string]string, error) {
	types, err := db.All[volumedb.Type](query.Select("id, name"))
	names := make(map[string]string, len(types))
	for _, t := range types {
		names[t.ID] = t.Name
	}
	return names, err
}

func checkType(t *volumedb.Type) error {
	if t.Name == "default" {
		return fault.New(fault.Invalid, "name must not be default, which stands for the default type")
	}
	return cmp.Or(cloud.CheckName("name", t.Name), CheckLabels(nil, t.Description, t.ExtraSpecs))
}

func nameTaken(t *volumedb.Type) error {
	return fault.New(fault.Conflict, "Volume type %s already exists.", t.Name)
}

// CreateType adds a type. Its backend follows from its extra specs.
func CreateType(ctx context.Context, database *db.DB, t *volumedb.Type) error {
	t.ID, t.Backend, t.ExtraSpecs = uuid.NewString(), backendFor(t.ExtraSpecs), With(t.ExtraSpecs, nil)
	if err := checkType(t); err != nil {
		return err
	}
	return database.Tx(ctx, func(tx *gorm.DB) error {
		var count int64
		if err := tx.Model(&volumedb.Type{}).Count(&count).Error; err != nil {
			return err
		} else if count >= maxTypes {
			return fault.New(fault.TooLarge, "There are %d volume types, which is the limit.", count)
		}
		return db.Insert(tx, t, nameTaken(t))
	})
}

func withType(
	ctx context.Context, database *db.DB, caller cloud.Caller, id string, fn func(*gorm.DB, *volumedb.Type) error,
) (t volumedb.Type, err error) {
	err = database.Tx(ctx, func(tx *gorm.DB) error {
		if t, err = GetType(db.Locked(tx), caller, id); err != nil {
			return err
		}
		return fn(tx, &t)
	})
	return t, err
}

// requireUnused refuses a type that is built in, or that a volume or a snapshot has.
func requireUnused(tx *gorm.DB, t *volumedb.Type, what string) error {
	if t.ID == volumedb.LocalTypeID || t.ID == volumedb.RBDTypeID {
		return fault.New(fault.Invalid, "Volume type %s is built in, so %s.", t.Name, what)
	}
	volumes, volumesErr := db.Exists[volumedb.Volume](tx.Where("type_id = ?", t.ID))
	snapshots, err := db.Exists[volumedb.Snapshot](tx.Where("type_id = ?", t.ID))
	if volumes || snapshots {
		return fault.New(fault.Invalid, "Volume type %s is in use, so %s.", t.Name, what)
	}
	return cmp.Or(volumesErr, err)
}

// EditType applies change to a type. The extra specs of a type in use stay as they are, since its volumes were made
// to meet them.
func EditType(
	ctx context.Context, database *db.DB, caller cloud.Caller, id string, change func(*volumedb.Type) error,
) (volumedb.Type, error) {
	return withType(ctx, database, caller, id, func(tx *gorm.DB, t *volumedb.Type) error {
		specs := t.ExtraSpecs
		t.ExtraSpecs = With(specs, nil)
		if err := change(t); err != nil {
			return err
		} else if err := checkType(t); err != nil {
			return err
		} else if t.ID == volumedb.LocalTypeID && !t.Public {
			return fault.New(fault.Invalid, "Volume type %s is the default, so it must stay public.", t.Name)
		}
		if !maps.Equal(specs, t.ExtraSpecs) {
			if err := requireUnused(tx, t, "its extra specs cannot be changed"); err != nil {
				return err
			}
			t.Backend = backendFor(t.ExtraSpecs)
		}
		return db.OnDuplicate(db.Update(tx, t, "name", "description", "public", "backend", "extra_specs"), nameTaken(t))
	})
}

// DeleteType removes a type that nothing has, with its access list and its quotas.
func DeleteType(ctx context.Context, database *db.DB, caller cloud.Caller, id string) error {
	_, err := withType(ctx, database, caller, id, func(tx *gorm.DB, t *volumedb.Type) error {
		if err := requireUnused(tx, t, "it cannot be deleted"); err != nil {
			return err
		}
		return errors.Join(tx.Where("type_id = ?", t.ID).Delete(&volumedb.TypeAccess{}).Error,
			quotas.ForgetType(tx, t.ID), tx.Delete(t).Error)
	})
	return err
}

// Access lists the projects that may use a private type.
func Access(query *gorm.DB, caller cloud.Caller, id string) ([]volumedb.TypeAccess, error) {
	t, err := GetType(query, caller, id)
	if err != nil {
		return nil, err
	} else if t.Public {
		return nil, fault.New(fault.NotFound, "Access list not available for public volume types.")
	}
	return db.All[volumedb.TypeAccess](query.Where("type_id = ?", t.ID).Order("project_id"))
}

// SetAccess lets a project use a private type, or stops it. The caller has checked that a new project exists.
func SetAccess(ctx context.Context, database *db.DB, caller cloud.Caller, id, projectID string, allowed bool) error {
	_, err := withType(ctx, database, caller, id, func(tx *gorm.DB, t *volumedb.Type) error {
		if t.Public {
			return fault.New(fault.Invalid, "Volume type %s is public, so every project has access to it.", t.Name)
		} else if allowed {
			return db.Insert(tx, &volumedb.TypeAccess{TypeID: t.ID, ProjectID: projectID},
				fault.New(fault.Conflict, "Project %s already has access to volume type %s.", projectID, t.Name))
		}
		result := tx.Where("type_id = ? AND project_id = ?", t.ID, projectID).Delete(&volumedb.TypeAccess{})
		if result.Error == nil && result.RowsAffected == 0 {
			return fault.New(fault.NotFound, "Project %s has no access to volume type %s.", projectID, t.Name)
		}
		return result.Error
	})
	return err
}
