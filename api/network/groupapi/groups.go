// Package groupapi serves Neutron's security groups and their rules. Not for import by other programs.
package groupapi

import (
	"cmp"
	"encoding/json"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/api/network/neutron"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/secgroups"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/fault"
)

type api struct{ *neutron.API }

// Routes returns the routes of groups and rules.
func Routes(base *neutron.API) []rest.Route {
	a := api{base}
	return slices.Concat(a.groups().Routes(base), a.rules().Routes(base))
}

type groupView struct {
	neutron.Standard
	Stateful bool       `json:"stateful"`
	Shared   bool       `json:"shared"`
	Rules    []ruleView `json:"security_group_rules"`
}

type newGroup struct {
	neutron.New
	Stateful *rest.Bool      `json:"stateful"`
	Shared   json.RawMessage `json:"shared" lacks:"sharing a security group between projects"`
}

type groupEdit struct {
	neutron.Edit
	Stateful *rest.Bool `json:"stateful"`
}

func (a api) groups() *neutron.Resource[networkdb.SecurityGroup, groupView] {
	return &neutron.Resource[networkdb.SecurityGroup, groupView]{
		Name:       "security_group",
		Get:        secgroups.Find,
		Views:      viewGroups,
		Flags:      map[string]string{"stateful": "NOT stateless"},
		BeforeList: a.ensureDefault,
		Create:     neutron.Creating(a.createGroup),
		Update:     neutron.Updating(updateGroup),
		Delete: func(r *rest.Request, tx *gorm.DB, group *networkdb.SecurityGroup) error {
			return secgroups.Delete(tx, r.Caller, group)
		},
	}
}

func viewGroups(_ *rest.Request, read *gorm.DB, rows []networkdb.SecurityGroup) ([]groupView, error) {
	groups, err := secgroups.WithRules(read, rows)
	return rest.Map(groups, func(g *secgroups.Group) groupView {
		return groupView{
			Standard: neutron.StandardOf(&g.Resource), Stateful: !g.Stateless, Rules: rest.Map(g.Rules, viewRule),
		}
	}), err
}

// ensureDefault makes the default group of the project that a list is about, since clients expect to find it there.
func (a api) ensureDefault(r *rest.Request) error {
	projectID := cmp.Or(r.Query.Get("project_id"), r.Query.Get("tenant_id"), r.Caller.ProjectID)
	if !r.Caller.CanSee(projectID) {
		return nil
	}
	err := a.CheckProject(r, projectID)
	if fault.Is(err, fault.NotFound) || fault.Is(err, fault.Invalid) {
		return nil
	} else if err != nil {
		return err
	}
	return a.EnsureDefaultGroup(r.Context(), projectID)
}

func (a api) createGroup(
	_ *rest.Request, tx *gorm.DB, standard networkdb.Resource, body newGroup,
) (networkdb.SecurityGroup, error) {
	group := networkdb.SecurityGroup{Resource: standard, Stateless: !neutron.Flag(body.Stateful, true)}
	if err := a.RequireOVN("security groups"); err != nil {
		return group, err
	}
	err := secgroups.Create(tx, &group)
	return group, err
}

func updateGroup(_ *rest.Request, tx *gorm.DB, group *networkdb.SecurityGroup, body groupEdit) error {
	return secgroups.Update(tx, group, !neutron.Flag(body.Stateful, !group.Stateless))
}
