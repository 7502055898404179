package networkdb

import (
	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/fault"
)

// NewResource returns the standard columns of a new row, with a random id.
func NewResource(projectID string) Resource {
	now := db.Now()
	return Resource{ID: uuid.NewString(), ProjectID: projectID, CreatedAt: &now, UpdatedAt: &now}
}

// Row is a pointer to any kind of row.
type Row interface{ Standard() *Resource }

// Standard implements Row.
func (r *Resource) Standard() *Resource { return r }

// OwnedBy reports whether the caller is in the resource's project, or is an administrator.
func (r *Resource) OwnedBy(caller cloud.Caller) bool {
	return caller.Admin() || r.ProjectID != "" && r.ProjectID == caller.ProjectID
}

// Save counts a revision, and writes the named columns with the standard ones. The row must have been read under Lock.
func Save(tx *gorm.DB, row Row, columns ...string) error {
	standard := row.Standard()
	standard.Revision++
	standard.UpdatedAt = new(db.Now())
	columns = append([]string{"name", "description", "tags", "revision", "updated_at"}, columns...)
	return tx.Model(row).Select(columns).Updates(row).Error
}

// Refusal is a fault that has one of Neutron's names, by which clients tell errors apart.
type Refusal struct {
	Type  string
	Fault *fault.Error
}

// Refuse returns a Refusal.
func Refuse(kind fault.Kind, name, format string, args ...any) error {
	return &Refusal{name, fault.New(kind, format, args...)}
}

func (r *Refusal) Error() string { return r.Fault.Error() }
func (r *Refusal) Unwrap() error { return r.Fault }

// Invalid refuses a request's values.
func Invalid(format string, args ...any) error {
	return Refuse(fault.Invalid, "InvalidInput", format, args...)
}

// Conflict refuses a request that the present state rules out.
func Conflict(name, format string, args ...any) error {
	return Refuse(fault.Conflict, name, format, args...)
}

// Forbidden refuses what only another caller may do.
func Forbidden(format string, args ...any) error {
	return Refuse(fault.Forbidden, "PolicyNotAuthorized", "Policy doesn't allow this request: "+format, args...)
}
