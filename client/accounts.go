package client

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"
)

// Project is a group of users and what they own.
type Project struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

// CurrentProject returns the project that the client has logged in to.
func (c *Client) CurrentProject() Project {
	own := c.current().project
	return Project{own.ID, own.Name}
}

// Projects lists every project for an administrator. Other users get the projects in which they have a role.
func (c *Client) Projects(ctx context.Context) ([]Project, error) {
	if c.isAdmin() {
		return get[[]Project](ctx, c, identityService, "/projects", "projects", nil)
	}
	return get[[]Project](ctx, c, identityService, "/auth/projects", "projects", nil)
}

// Project finds a project by its id or its name, among those that Projects lists.
func (c *Client) Project(ctx context.Context, nameOrID string) (Project, error) {
	all, err := c.Projects(ctx)
	if err != nil {
		return Project{}, err
	}
	at := slices.IndexFunc(all, func(p Project) bool { return p.ID == nameOrID })
	if at >= 0 {
		return all[at], nil
	}
	return exactlyOne("project", nameOrID, slices.DeleteFunc(all, func(p Project) bool { return p.Name != nameOrID }),
		func(p Project) string { return p.ID })
}

// Role is a role that an application credential holds.
type Role struct {
	Name string `json:"name"`
}

// ApplicationCredential lets a program act for a user in one project, without the user's password.
type ApplicationCredential struct {
	ID          string `json:"id,omitempty"`
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	ProjectID   string `json:"project_id,omitempty"`
	// Roles defaults to all the roles that the user has in the project.
	Roles     []Role     `json:"roles,omitempty"`
	ExpiresAt *time.Time `json:"expires_at,omitempty"`
	// Secret is returned only once, when the credential is created.
	Secret string `json:"secret,omitempty"`
}

// keystoneCredential has the expiry as Keystone writes it: in UTC, with or without a zone.
type keystoneCredential struct {
	ApplicationCredential
	ExpiresAt string `json:"expires_at"`
}

func (k keystoneCredential) credential() ApplicationCredential {
	at, err := time.Parse("2006-01-02T15:04:05", strings.TrimSuffix(k.ExpiresAt, "Z"))
	if err == nil {
		k.ApplicationCredential.ExpiresAt = &at
	}
	return k.ApplicationCredential
}

func (c *Client) credentialsPath(id ...string) string {
	return pathOf("users", c.current().user.ID, "application_credentials") + pathOf(id...)
}

// CreateApplicationCredential creates an application credential for the client's own user and project.
func (c *Client) CreateApplicationCredential(
	ctx context.Context, credential ApplicationCredential,
) (ApplicationCredential, error) {
	const key = "application_credential"
	reply, _, err := do[map[string]keystoneCredential](ctx, c, call{
		method:  http.MethodPost,
		service: identityService,
		path:    c.credentialsPath(),
		body:    map[string]ApplicationCredential{key: credential},
	})
	return reply[key].credential(), err
}

// ApplicationCredentials lists the user's own application credentials.
func (c *Client) ApplicationCredentials(ctx context.Context) ([]ApplicationCredential, error) {
	found, err := get[[]keystoneCredential](ctx, c, identityService, c.credentialsPath(), "application_credentials", nil)
	credentials := make([]ApplicationCredential, len(found))
	for i := range found {
		credentials[i] = found[i].credential()
	}
	return credentials, err
}

// DeleteApplicationCredential revokes one of the user's own credentials, given its name or id. The tokens
// that were issued for it are revoked too.
func (c *Client) DeleteApplicationCredential(ctx context.Context, nameOrID string) error {
	all, err := c.ApplicationCredentials(ctx)
	if err != nil {
		return err
	}
	all = slices.DeleteFunc(all, func(a ApplicationCredential) bool { return a.ID != nameOrID && a.Name != nameOrID })
	id := func(a ApplicationCredential) string { return a.ID }
	found, err := exactlyOne("application credential", nameOrID, all, id)
	if err != nil {
		return err
	}
	return c.exec(ctx, http.MethodDelete, identityService, c.credentialsPath(found.ID), nil)
}
