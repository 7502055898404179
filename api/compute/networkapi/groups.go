package networkapi

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/secgroups"
	"github.com/ferry/ferry/catalog/servers"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/cloud"
)

type groupView struct {
	ID          string     `json:"id"`
	Name        string     `json:"name"`
	Description string     `json:"description"`
	ProjectID   string     `json:"tenant_id"`
	Rules       []ruleView `json:"rules"`
}

// viewGroups shows only the rules for traffic that comes in, since Nova knows no others.
func viewGroups(read *gorm.DB, caller cloud.Caller, rows ...networkdb.SecurityGroup) ([]groupView, error) {
	groups, err := secgroups.WithRules(read, rows)
	var rules []networkdb.SecurityGroupRule
	for i := range groups {
		groups[i].Rules = slices.DeleteFunc(groups[i].Rules,
			func(rule networkdb.SecurityGroupRule) bool { return rule.Direction != networkdb.Ingress })
		rules = append(rules, groups[i].Rules...)
	}
	remotes, remotesErr := remotesOf(read, caller, rules...)
	return rest.Map(groups, func(g *secgroups.Group) groupView {
		return groupView{g.ID, g.Name, g.Description, g.ProjectID, rest.Map(g.Rules, remotes.viewRule)}
	}), cmp.Or(err, remotesErr)
}

func groupsReply(read *gorm.DB, r *nova.Request, query *gorm.DB) (rest.Reply, error) {
	rows, err := db.All[networkdb.SecurityGroup](query.Order("project_id, name, ordinal"))
	if err != nil {
		return rest.Reply{}, err
	}
	views, err := viewGroups(read, r.Caller, rows...)
	return rest.OK("security_groups", views), err
}

func groupReply(read *gorm.DB, r *nova.Request, group networkdb.SecurityGroup) (rest.Reply, error) {
	views, err := viewGroups(read, r.Caller, group)
	if err != nil {
		return rest.Reply{}, err
	}
	return rest.OK("security_group", views[0]), nil
}

func (a api) listGroups(r *nova.Request) (rest.Reply, error) {
	all, allErr := r.QueryBool("all_tenants")
	offset, offsetErr := r.QueryCount("offset")
	page, err := r.Page()
	if err = cmp.Or(allErr, offsetErr, err, r.Request.OnlyQuery("all_tenants", "offset", "limit")); err == nil {
		err = cmp.Or(a.NetworkStore.EnsureDefaultGroup(r.Context(), r.Caller.ProjectID), r.WaitAsHeavy())
	}
	if err != nil {
		return rest.Reply{}, err
	}
	read := a.DB.Read(r.Context())
	query := read.Offset(int(offset)).Limit(page.Limit)
	if !all || !r.Caller.Admin() {
		query = query.Where("project_id = ?", r.Caller.ProjectID)
	}
	return groupsReply(read, r, query)
}

func (a api) listGroupsOfServer(r *nova.Request) (rest.Reply, error) {
	read := a.DB.Read(r.Context())
	server, err := servers.Get(read, r.Caller, r.Var("id"))
	if err != nil {
		return rest.Reply{}, err
	}
	return groupsReply(read, r, read.Where(
		"id IN (SELECT group_id FROM port_groups JOIN ports ON ports.id = port_id WHERE server_id = ?)", server.ID))
}

func findGroup(read *gorm.DB, r *nova.Request) (networkdb.SecurityGroup, error) {
	group, err := secgroups.Find(read, r.Caller, r.Var("id"))
	return group, cmp.Or(checkID("security group", r.Var("id")), err)
}

func (a api) showGroup(r *nova.Request) (rest.Reply, error) {
	group, err := findGroup(a.DB.Read(r.Context()), r)
	if err != nil {
		return rest.Reply{}, err
	}
	return groupReply(a.DB.Read(r.Context()), r, group)
}

type groupBody struct {
	Group struct {
		Name        *string `json:"name" is:"max=255"`
		Description *string `json:"description" is:"max=255"`
	} `json:"security_group" is:"required"`
}

func (b *groupBody) applyTo(group *networkdb.SecurityGroup) error {
	group.Name, group.Description = *cmp.Or(b.Group.Name, &group.Name), *cmp.Or(b.Group.Description, &group.Description)
	return cmp.Or(nova.Required("security_group.name", strings.TrimSpace(group.Name)),
		cloud.CheckText("name", group.Name, cloud.MaxNameLength),
		cloud.CheckText("description", group.Description, cloud.MaxNameLength))
}

func (a api) createGroup(r *nova.Request) (rest.Reply, error) {
	group := networkdb.SecurityGroup{Resource: networkdb.NewResource(r.Caller.ProjectID)}
	body, err := rest.Decode[groupBody](r.Request)
	if err = cmp.Or(err, body.applyTo(&group)); err == nil {
		err = a.change(r, func(tx *gorm.DB) error { return secgroups.Create(tx, &group) })
	}
	if err != nil {
		return rest.Reply{}, err
	}
	r.SetAuditSubject(group.ID)
	return groupReply(a.DB.Read(r.Context()), r, group)
}

func (a api) updateGroup(r *nova.Request) (reply rest.Reply, err error) {
	body, bodyErr := rest.Decode[groupBody](r.Request)
	err = a.change(r, func(tx *gorm.DB) error {
		group, err := findGroup(tx, r)
		if err = cmp.Or(err, bodyErr, body.applyTo(&group)); err == nil {
			err = secgroups.Update(tx, &group, group.Stateless)
		}
		if err == nil {
			reply, err = groupReply(tx, r, group)
		}
		return err
	})
	return reply, err
}

func (a api) deleteGroup(r *nova.Request) (rest.Reply, error) {
	return rest.Empty(http.StatusAccepted), a.change(r, func(tx *gorm.DB) error {
		group, err := findGroup(tx, r)
		if err != nil {
			return err
		}
		return secgroups.Delete(tx, r.Caller, &group)
	})
}
