package identity

import (
	"net/http"
	"slices"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/identity"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/fault"
)

// account is a project, a user or the domain, in requests and in replies.
type account struct {
	ID               string            `json:"id"`
	Name             string            `json:"name"`
	Description      string            `json:"description"`
	Enabled          *bool             `json:"enabled"`
	DomainID         string            `json:"domain_id,omitempty"`
	DefaultProjectID string            `json:"default_project_id,omitempty"`
	Email            string            `json:"email,omitempty"`
	Password         string            `json:"password,omitempty"`
	Links            map[string]string `json:"links"`
}

func decodeAccount(r *rest.Request, key string) (account, error) {
	body, err := rest.DecodeLoosely[map[string]account](r)
	given := body[key]
	if given.Enabled == nil {
		given.Enabled = new(true)
	}
	if err == nil && given.DomainID != "" && given.DomainID != defaultDomain.ID {
		err = rest.Invalid("domain_id", "the only domain is default")
	}
	return given, err
}

func self(r *rest.Request, collection, id string) map[string]string {
	return map[string]string{"self": r.Origin + prefix + "/v3/" + collection + "/" + id}
}

func viewProject(r *rest.Request, p *db.Project) account {
	return account{ID: p.ID, Name: p.Name, Description: p.Description, Enabled: &p.Enabled, DomainID: defaultDomain.ID, Links: self(r, "projects", p.ID)}
}

func (a *api) listProjects(r *rest.Request) (rest.Reply, error) {
	projects, err := a.directory.Projects(r.Context(), r.Query.Get("name"))
	return rest.OK("projects", rest.Map(projects, func(p *db.Project) account { return viewProject(r, p) })), err
}

func (a *api) createProject(r *rest.Request) (rest.Reply, error) {
	given, err := decodeAccount(r, "project")
	if err != nil {
		return rest.Reply{}, err
	}
	project := db.Project{Name: given.Name, Description: given.Description, Enabled: *given.Enabled}
	err = a.directory.CreateProject(r.Context(), &project)
	return rest.OK("project", viewProject(r, &project)).WithStatus(http.StatusCreated), err
}

func (a *api) showProject(r *rest.Request) (rest.Reply, error) {
	if !r.Caller.Sees(r.Var("id")) {
		return rest.Reply{}, r.Require(rest.Admin)
	}
	project, err := a.directory.Project(r.Context(), r.Var("id"))
	return rest.OK("project", viewProject(r, &project)), err
}

func (a *api) deleteProject(r *rest.Request) (rest.Reply, error) {
	return rest.Empty(http.StatusNoContent), a.directory.DeleteProject(r.Context(), r.Var("id"))
}

func viewUser(r *rest.Request, u *db.User) account {
	return account{
		ID: u.ID, Name: u.Name, Description: u.Description, Enabled: &u.Enabled, DomainID: defaultDomain.ID,
		DefaultProjectID: u.DefaultProjectID, Email: u.Email, Links: self(r, "users", u.ID),
	}
}

func (a *api) listUsers(r *rest.Request) (rest.Reply, error) {
	users, err := a.directory.Users(r.Context(), r.Query.Get("name"))
	return rest.OK("users", rest.Map(users, func(u *db.User) account { return viewUser(r, u) })), err
}

func (a *api) createUser(r *rest.Request) (rest.Reply, error) {
	given, err := decodeAccount(r, "user")
	if err != nil {
		return rest.Reply{}, err
	}
	user := db.User{Name: given.Name, Description: given.Description, Enabled: *given.Enabled, DefaultProjectID: given.DefaultProjectID, Email: given.Email}
	err = a.directory.CreateUser(r.Context(), &user, given.Password)
	return rest.OK("user", viewUser(r, &user)).WithStatus(http.StatusCreated), fault.AsInvalid(err)
}

func (a *api) showUser(r *rest.Request) (rest.Reply, error) {
	if r.Var("id") != r.Caller.UserID && !r.Caller.Admin() {
		return rest.Reply{}, r.Require(rest.Admin)
	}
	user, err := a.directory.User(r.Context(), r.Var("id"))
	return rest.OK("user", viewUser(r, &user)), err
}

func (a *api) deleteUser(r *rest.Request) (rest.Reply, error) {
	return rest.Empty(http.StatusNoContent), a.directory.DeleteUser(r.Context(), r.Var("id"))
}

func grantOf(r *rest.Request) db.RoleGrant {
	return db.RoleGrant{UserID: r.Var("user"), ProjectID: r.Var("project"), Role: r.Var("role")}
}

func (a *api) grantRole(r *rest.Request) (rest.Reply, error) {
	return rest.Empty(http.StatusNoContent), a.directory.Grant(r.Context(), grantOf(r))
}

func (a *api) withdrawRole(r *rest.Request) (rest.Reply, error) {
	return rest.Empty(http.StatusNoContent), a.directory.Withdraw(r.Context(), grantOf(r))
}

func viewRole(name *string) named { return named{ID: *name, Name: *name} }

func listRoles(r *rest.Request) (rest.Reply, error) {
	roles := slices.DeleteFunc(slices.Clone(identity.Roles), func(role string) bool { return !matchesName(r, role) })
	return rest.OK("roles", rest.Map(roles, viewRole)), nil
}

func showRole(r *rest.Request) (rest.Reply, error) {
	id := r.Var("id")
	if !slices.Contains(identity.Roles, id) {
		return rest.Reply{}, fault.New(fault.NotFound, "Could not find role: %s.", id)
	}
	return rest.OK("role", viewRole(&id)), nil
}

func viewDomain(r *rest.Request) account {
	return account{ID: defaultDomain.ID, Name: defaultDomain.Name, Enabled: new(true), Links: self(r, "domains", defaultDomain.ID)}
}

func listDomains(r *rest.Request) (rest.Reply, error) {
	domains := []account{}
	if matchesName(r, defaultDomain.Name) {
		domains = append(domains, viewDomain(r))
	}
	return rest.OK("domains", domains), nil
}

func showDomain(r *rest.Request) (rest.Reply, error) {
	if r.Var("id") != defaultDomain.ID {
		return rest.Reply{}, fault.New(fault.NotFound, "Could not find domain: %s.", r.Var("id"))
	}
	return rest.OK("domain", viewDomain(r)), nil
}

func matchesName(r *rest.Request, name string) bool {
	return !r.Query.Has("name") || r.Query.Get("name") == name
}
