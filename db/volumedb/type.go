package volumedb

import (
	"time"

	"github.com/ferry/ferry/internal/cloud"
)

// The ids of the built-in types.
const (
	LocalTypeID = "10ca1000-0000-4000-8000-000000000001"
	RBDTypeID   = "10ca1000-0000-4000-8000-000000000002"
)

// Type is a name for a backend.
type Type struct {
	Ordinal     int64 `gorm:"->"`
	ID, Name    string
	Description *string
	Public      bool
	Backend     cloud.Backend
	ExtraSpecs  map[string]string `gorm:"serializer:json"`
	CreatedAt   time.Time
}

// TableName implements gorm's Tabler.
func (Type) TableName() string { return "volume_types" }

// TypeAccess lets a project use a type that is not public.
type TypeAccess struct{ TypeID, ProjectID string }

// TableName implements gorm's Tabler.
func (TypeAccess) TableName() string { return "volume_type_access" }
