package projectapi

import (
	"cmp"
	"math"
	"net/http"

	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/groups"
	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
)

// These are the microversions from which a group shows its owner, may have a soft policy, and has a single
// policy with rules.
const (
	groupOwnerVersion = 13
	softPolicyVersion = 15
	groupRulesVersion = 64
)

type groupView struct {
	ID        string                           `json:"id"`
	Name      string                           `json:"name"`
	Members   []string                         `json:"members"`
	Policies  []cloud.Policy                   `json:"policies,omitempty"`
	Metadata  nova.Optional[map[string]string] `json:"metadata,omitzero"`
	Policy    cloud.Policy                     `json:"policy,omitempty"`
	Rules     *groupRules                      `json:"rules,omitempty"`
	ProjectID string                           `json:"project_id,omitempty"`
	UserID    string                           `json:"user_id,omitempty"`
}

type groupRules struct {
	MaxPerHost *rest.Int `json:"max_server_per_host,omitempty"`
}

type groupRequest struct {
	Name     string         `json:"name"`
	Policies []cloud.Policy `json:"policies"`
	Policy   *cloud.Policy  `json:"policy"`
	Rules    *groupRules    `json:"rules"`
}

func viewGroup(r *nova.Request, g *groups.Group) groupView {
	view := groupView{ID: g.ID, Name: g.Name, Members: nova.List(g.Members)}
	if r.Version >= groupOwnerVersion {
		view.ProjectID, view.UserID = g.ProjectID, g.UserID
	}
	if r.Version < groupRulesVersion {
		view.Policies, view.Metadata = []cloud.Policy{g.Policy}, nova.When(true, nova.Object(nil))
		return view
	}
	view.Policy, view.Rules = g.Policy, &groupRules{}
	if g.MaxPerHost != 0 {
		view.Rules.MaxPerHost = new(rest.Int(g.MaxPerHost))
	}
	return view
}

func (a *api) listServerGroups(r *nova.Request) (rest.Reply, error) {
	page, pageErr := r.Page()
	offset, offsetErr := r.QueryCount("offset")
	if err := cmp.Or(pageErr, offsetErr); err != nil {
		return rest.Reply{}, err
	}
	project := r.Caller.ProjectID
	// As in Nova, the value of all_projects does not matter.
	if r.Query.Has("all_projects") && r.Caller.Admin() {
		project = ""
	}
	found, err := groups.List(a.DB.Read(r.Context()), project, int(offset), page.Limit)
	return rest.OK("server_groups",
		rest.Map(found, func(item *groups.Group) groupView { return viewGroup(r, item) })), err
}

func (a *api) showServerGroup(r *nova.Request) (rest.Reply, error) {
	g, err := groups.Get(a.DB.Read(r.Context()), r.Caller, r.Var("id"))
	return rest.OK("server_group", viewGroup(r, &g)), err
}

func (a *api) createServerGroup(r *nova.Request) (rest.Reply, error) {
	body, err := rest.Decode[struct {
		Group groupRequest `json:"server_group"`
	}](r.Request)
	if err != nil {
		return rest.Reply{}, err
	}
	wanted, err := body.Group.group(r)
	if err != nil {
		return rest.Reply{}, err
	}
	g, err := groups.Create(r.Context(), a.DB, r.Caller, wanted)
	r.SetAuditSubject(g.ID)
	return rest.OK("server_group", viewGroup(r, &g)), err
}

func (body groupRequest) group(r *nova.Request) (serverdb.ServerGroup, error) {
	g := serverdb.ServerGroup{Name: body.Name}
	if r.Version < groupRulesVersion {
		err := cmp.Or(r.Needs(groupRulesVersion, "policy", body.Policy != nil),
			r.Needs(groupRulesVersion, "rules", body.Rules != nil))
		if err != nil {
			return g, err
		}
		if len(body.Policies) != 1 {
			return g, rest.Invalid("policies", "it must hold exactly one policy")
		}
		g.Policy = body.Policies[0]
		return g, r.Needs(softPolicyVersion, "policies",
			g.Policy == cloud.SoftAffinity || g.Policy == cloud.SoftAntiAffinity)
	}
	switch {
	case body.Policies != nil:
		return g, rest.Invalid("policies", "from microversion 2.64 on, give policy instead")
	case body.Policy == nil:
		return g, rest.Invalid("policy", "it is required")
	}
	g.Policy = *body.Policy
	if body.Rules != nil && body.Rules.MaxPerHost != nil {
		g.MaxPerHost = int64(*body.Rules.MaxPerHost)
		if g.MaxPerHost < 1 || g.MaxPerHost > math.MaxInt32 {
			return g, rest.Invalid("max_server_per_host", "it must be from 1 to 2147483647")
		}
	}
	return g, nil
}

func (a *api) deleteServerGroup(r *nova.Request) (rest.Reply, error) {
	return rest.Empty(http.StatusNoContent), groups.Delete(r.Context(), a.DB, r.Caller, r.Var("id"))
}
