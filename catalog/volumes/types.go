package volumes

import (
	"cmp"
	"slices"

	"gorm.io/gorm"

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
		return volumedb.Type{}, cmp.Or[error](err, fault.New(fault.NotFound, "Volume type %s could not be found.", nameOrID))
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
