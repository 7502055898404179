package identity

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/identity"
	"github.com/ferry/ferry/db/accountdb"
	"github.com/ferry/ferry/internal/demand"
	"github.com/ferry/ferry/internal/fault"
)

// account is a project, a user or the domain.
type account struct {
	ID               string            `json:"id"`
	Name             string            `json:"name"`
	Description      string            `json:"description"`
	Enabled          *bool             `json:"enabled"`
	DomainID         string            `json:"domain_id,omitempty"`
	DefaultProjectID string            `json:"default_project_id,omitempty"`
	Email            string            `json:"email,omitempty"`
	Links            map[string]string `json:"links"`
}

func decodeChange(r *rest.Request, key string) (identity.Change, error) {
	body, err := rest.DecodeLoosely[map[string]struct {
		identity.Change
		DomainID string          `json:"domain_id"`
		ParentID string          `json:"parent_id"`
		IsDomain json.RawMessage `json:"is_domain" lacks:"further domains"`
		Options  json.RawMessage `json:"options" lacks:"options of users or projects"`
		Tags     json.RawMessage `json:"tags" lacks:"tags of projects"`
	}](r)
	given, ok := body[key]
	switch {
	case err != nil:
	case !ok:
		err = rest.Invalid(key, "it is required")
	case given.DomainID != "" && given.DomainID != defaultDomain.ID:
		err = rest.Invalid("domain_id", "the only domain is default")
	case given.ParentID != "" && given.ParentID != defaultDomain.ID:
		err = rest.Invalid("parent_id", "projects do not lie within projects")
	}
	return given.Change, err
}

func selfOrAdmin(r *rest.Request, userID string) error {
	if userID == r.Caller.UserID {
		return nil
	}
	return r.Require(rest.Admin)
}

func selfLink(r *rest.Request, collection, id string) map[string]string {
	return map[string]string{"self": r.Origin + prefix + "/v3/" + collection + "/" + id}
}

func viewProject(r *rest.Request, p *accountdb.Project) account {
	return account{
		ID:          p.ID,
		Name:        p.Name,
		Description: p.Description,
		Enabled:     &p.Enabled,
		DomainID:    defaultDomain.ID,
		Links:       selfLink(r, "projects", p.ID),
	}
}

// listAccounts applies the filters that projects and users share. The caller has already filtered by name.
func listAccounts(r *rest.Request, list demand.List, key string, accounts []account, err error) (rest.Reply, error) {
	enabled, enabledErr := r.QueryBool("enabled")
	isDomain, domainErr := r.QueryBool("is_domain")
	elsewhere := func(key string) bool { return r.Query.Has(key) && r.Query.Get(key) != defaultDomain.ID }
	return rest.OK(key, slices.DeleteFunc(accounts, func(a account) bool {
		return r.Query.Has("enabled") && *a.Enabled != enabled ||
			isDomain || elsewhere("domain_id") || elsewhere("parent_id")
	})), cmp.Or(list.Check(r.Query, 0), enabledErr, domainErr, err)
}

func (a *api) listProjects(r *rest.Request) (rest.Reply, error) {
	projects, err := a.directory.Projects(r.Context(), r.Query.Get("name"))
	return listAccounts(r, demand.Projects, "projects",
		rest.Map(projects, func(p *accountdb.Project) account { return viewProject(r, p) }), err)
}

func (a *api) createProject(r *rest.Request) (rest.Reply, error) {
	given, err := decodeChange(r, "project")
	if err != nil {
		return rest.Reply{}, err
	}
	project := accountdb.Project{Enabled: true}
	given.ToProject(&project)
	err = a.directory.CreateProject(r.Context(), &project)
	r.SetAuditSubject(project.ID)
	return rest.OK("project", viewProject(r, &project)).WithStatus(http.StatusCreated), err
}

func (a *api) showProject(r *rest.Request) (rest.Reply, error) {
	if !r.Caller.CanSee(r.Var("id")) {
		return rest.Reply{}, r.Require(rest.Admin)
	}
	project, err := a.directory.Project(r.Context(), r.Var("id"))
	return rest.OK("project", viewProject(r, &project)), err
}

func (a *api) listProjectsOfUser(r *rest.Request) (rest.Reply, error) {
	user := cmp.Or(r.Var("id"), r.Caller.UserID)
	if err := selfOrAdmin(r, user); err != nil {
		return rest.Reply{}, err
	}
	projects, err := a.directory.ProjectsOf(r.Context(), user)
	projects = slices.DeleteFunc(projects, func(p accountdb.Project) bool { return !matchesName(r, p.Name) })
	return listAccounts(r, demand.Projects, "projects",
		rest.Map(projects, func(p *accountdb.Project) account { return viewProject(r, p) }), err)
}

func (a *api) updateProject(r *rest.Request) (rest.Reply, error) {
	change, err := decodeChange(r, "project")
	if err != nil {
		return rest.Reply{}, err
	}
	project, err := a.directory.UpdateProject(r.Context(), r.Var("id"), change)
	return rest.OK("project", viewProject(r, &project)), err
}

func (a *api) deleteProject(r *rest.Request) (rest.Reply, error) {
	return rest.Empty(http.StatusNoContent), a.directory.DeleteProject(r.Context(), r.Var("id"))
}

func viewUser(r *rest.Request, u *accountdb.User) account {
	return account{
		ID: u.ID, Name: u.Name, Description: u.Description, Enabled: &u.Enabled, DomainID: defaultDomain.ID,
		DefaultProjectID: u.DefaultProjectID, Email: u.Email, Links: selfLink(r, "users", u.ID),
	}
}

func (a *api) listUsers(r *rest.Request) (rest.Reply, error) {
	users, err := a.directory.Users(r.Context(), r.Query.Get("name"))
	return listAccounts(r, demand.Users, "users",
		rest.Map(users, func(u *accountdb.User) account { return viewUser(r, u) }), err)
}

func (a *api) createUser(r *rest.Request) (rest.Reply, error) {
	given, err := decodeChange(r, "user")
	if err != nil {
		return rest.Reply{}, err
	}
	user := accountdb.User{Enabled: true}
	given.ToUser(&user)
	err = a.directory.CreateUser(r.Context(), &user, *cmp.Or(given.Password, new("")))
	r.SetAuditSubject(user.ID)
	return rest.OK("user", viewUser(r, &user)).WithStatus(http.StatusCreated), fault.AsInvalid(err)
}

func (a *api) showUser(r *rest.Request) (rest.Reply, error) {
	if err := selfOrAdmin(r, r.Var("id")); err != nil {
		return rest.Reply{}, err
	}
	user, err := a.directory.User(r.Context(), r.Var("id"))
	return rest.OK("user", viewUser(r, &user)), err
}

func (a *api) updateUser(r *rest.Request) (rest.Reply, error) {
	change, err := decodeChange(r, "user")
	if err != nil {
		return rest.Reply{}, err
	}
	user, err := a.directory.UpdateUser(r.Context(), r.Var("id"), change)
	return rest.OK("user", viewUser(r, &user)), err
}

func (a *api) deleteUser(r *rest.Request) (rest.Reply, error) {
	return rest.Empty(http.StatusNoContent), a.directory.DeleteUser(r.Context(), r.Var("id"))
}

func viewDomain(r *rest.Request) account {
	return account{
		ID: defaultDomain.ID, Name: defaultDomain.Name, Enabled: new(true), Links: selfLink(r, "domains", defaultDomain.ID),
	}
}

func listDomains(r *rest.Request) (rest.Reply, error) {
	domains := []account{}
	if matchesName(r, defaultDomain.Name) {
		domains = append(domains, viewDomain(r))
	}
	return rest.OK("domains", domains), nil
}

// listDomainScopes always returns an empty list, because roles are granted only on projects.
func listDomainScopes(*rest.Request) (rest.Reply, error) { return rest.OK("domains", []account{}), nil }

func showDomain(r *rest.Request) (rest.Reply, error) {
	if r.Var("id") != defaultDomain.ID {
		return rest.Reply{}, fault.New(fault.NotFound, "Could not find domain: %s.", r.Var("id"))
	}
	return rest.OK("domain", viewDomain(r)), nil
}

func matchesName(r *rest.Request, name string) bool {
	return !r.Query.Has("name") || r.Query.Get("name") == name
}
