package identity

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/identity"
	"github.com/ferry/ferry/db/accountdb"
	"github.com/ferry/ferry/internal/demand"
	"github.com/ferry/ferry/internal/fault"
)

func grantOf(r *rest.Request) accountdb.RoleGrant {
	return accountdb.RoleGrant{UserID: r.Var("user"), ProjectID: r.Var("project"), Role: r.Var("role")}
}

func (a *api) grantRole(r *rest.Request) (rest.Reply, error) {
	return rest.Empty(http.StatusNoContent), a.directory.Grant(r.Context(), grantOf(r))
}

func (a *api) revokeRole(r *rest.Request) (rest.Reply, error) {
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

func (a *api) listRolesOfUser(r *rest.Request) (rest.Reply, error) {
	found, err := a.directory.Assignments(r.Context(), grantOf(r))
	return rest.OK("roles", rest.Map(found, func(g *identity.Assignment) named { return viewRole(&g.Role) })), err
}

func (a *api) checkRole(r *rest.Request) (rest.Reply, error) {
	found, err := a.directory.Assignments(r.Context(), grantOf(r))
	if err == nil && len(found) == 0 {
		err = fault.New(fault.NotFound, "Could not find role assignment: %s.", r.Var("role"))
	}
	return rest.Empty(http.StatusNoContent), err
}

func (a *api) listAssignments(r *rest.Request) (rest.Reply, error) {
	type view struct {
		Role  named            `json:"role"`
		User  named            `json:"user"`
		Scope map[string]named `json:"scope"`
	}
	q := r.Query
	found, err := a.directory.Assignments(r.Context(), accountdb.RoleGrant{
		UserID: q.Get("user.id"), ProjectID: q.Get("scope.project.id"), Role: q.Get("role.id"),
	})
	// Ferry has no group, domain, system or inherited role assignments.
	if q.Has("group.id") || q.Has("scope.domain.id") || q.Has("scope.system") || q.Has("scope.OS-INHERIT:inherited_to") {
		found = nil
	}
	return rest.OK("role_assignments", rest.Map(found, func(g *identity.Assignment) view {
		return view{
			viewRole(&g.Role), named{g.UserID, g.UserName, &defaultDomain},
			map[string]named{"project": {g.ProjectID, g.ProjectName, &defaultDomain}},
		}
	})), cmp.Or(demand.Assignments.Check(q, 0), err)
}
