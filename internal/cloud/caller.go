package cloud

import (
	"cmp"
	"slices"
)

// The built-in roles. Each implies those after it.
const (
	RoleAdmin  = "admin"
	RoleMember = "member"
	RoleReader = "reader"
)

// RoleFleet may run commands on the hosts. No other role implies it.
const RoleFleet = "fleet"

// Caller identifies the user who made a request.
type Caller struct {
	UserID    string   `json:"user_id"`
	UserName  string   `json:"user_name,omitempty"`
	ProjectID string   `json:"project_id"`
	Roles     []string `json:"roles"`
}

// Name is what to call the caller in a message.
func (c Caller) Name() string { return cmp.Or(c.UserName, c.UserID) }

// Has reports whether the caller holds role.
func (c Caller) Has(role string) bool { return slices.Contains(c.Roles, role) }

// Admin reports whether the caller administers the whole cloud.
func (c Caller) Admin() bool { return c.Has(RoleAdmin) }

// CanSee reports whether the caller may see the resources of a project.
func (c Caller) CanSee(project string) bool { return c.Admin() || c.ProjectID == project }
