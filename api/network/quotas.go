package network

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strconv"

	"gorm.io/gorm"

	"github.com/ferry/ferry/api/network/neutron"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/quotas"
)

// quotaView has a value for each resource, by Neutron's name.
type quotaView[Value any] map[string]Value

func viewQuotas[Value any](value func(quotas.Resource) Value) quotaView[Value] {
	view := quotaView[Value]{}
	for _, resource := range quotas.OfNetworks {
		view[resource.NeutronName()] = value(resource)
	}
	return view
}

func (a *api) quotaRoutes() []rest.Route {
	const all, one = neutron.Root + "/quotas", neutron.Root + "/quotas/{id}"
	return []rest.Route{
		rest.Get(all, rest.Admin, a.listQuotas),
		rest.Get(one, rest.Reader, a.showQuotas),
		rest.Get(one+"/default", rest.Reader, a.showDefaultQuotas),
		rest.Get(one+"/details", rest.Reader, a.showQuotaDetails),
		rest.Get(one+"/details.json", rest.Reader, a.showQuotaDetails),
		rest.Put(one, rest.Admin, a.updateQuotas),
		rest.Delete(one, rest.Admin, a.resetQuotas),
	}
}

func (a *api) limitsReply(r *rest.Request, h quotas.Holder) (rest.Reply, error) {
	limits, err := quotas.Limits(a.Read(r), h)
	return rest.OK("quota", viewQuotas(limits.Limit)), err
}

// quotaHolder does not ask whether the project exists, since clients read and reset the quotas of deleted ones.
func quotaHolder(r *rest.Request) (quotas.Holder, error) {
	h := quotas.Holder{ProjectID: r.Var("id")}
	if h.ProjectID == r.Caller.ProjectID {
		return h, nil
	}
	return h, r.Require(rest.Admin)
}

func (a *api) showQuotas(r *rest.Request) (rest.Reply, error) {
	h, err := quotaHolder(r)
	if err != nil {
		return rest.Reply{}, err
	}
	return a.limitsReply(r, h)
}

func (a *api) showDefaultQuotas(r *rest.Request) (rest.Reply, error) {
	return a.limitsReply(r, quotas.Holder{Class: quotas.DefaultClass})
}

func (a *api) showQuotaDetails(r *rest.Request) (rest.Reply, error) {
	type detail struct {
		Limit    int64 `json:"limit"`
		Used     int64 `json:"used"`
		Reserved int64 `json:"reserved"`
	}
	h, err := quotaHolder(r)
	if err != nil {
		return rest.Reply{}, err
	}
	limits, limitsErr := quotas.Limits(a.Read(r), h)
	used, err := quotas.CountNetworks(a.Read(r), h.ProjectID)
	return rest.OK("quota", viewQuotas(func(resource quotas.Resource) detail {
		return detail{Limit: limits[resource], Used: used[resource]}
	})), cmp.Or(limitsErr, err)
}

// listQuotas lists the projects that have limits of their own.
func (a *api) listQuotas(r *rest.Request) (rest.Reply, error) {
	projects, err := quotas.WithNetworkLimits(a.Read(r))
	if err := cmp.Or(r.OnlyQuery(), err); err != nil {
		return rest.Reply{}, err
	}
	views := make([]quotaView[json.RawMessage], len(projects))
	for i, id := range projects {
		limits, err := quotas.Limits(a.Read(r), quotas.Holder{ProjectID: id})
		if err != nil {
			return rest.Reply{}, err
		}
		views[i] = viewQuotas(func(resource quotas.Resource) json.RawMessage {
			return strconv.AppendInt(nil, limits[resource], 10)
		})
		views[i]["project_id"], _ = json.Marshal(id)
		views[i]["tenant_id"] = views[i]["project_id"]
	}
	return rest.OK("quotas", views), nil
}

type quotaEdit struct {
	Networks    *rest.Int `json:"network" is:"min=-1"`
	Subnets     *rest.Int `json:"subnet" is:"min=-1"`
	Ports       *rest.Int `json:"port" is:"min=-1"`
	Routers     *rest.Int `json:"router" is:"min=-1"`
	FloatingIPs *rest.Int `json:"floatingip" is:"min=-1"`
	Groups      *rest.Int `json:"security_group" is:"min=-1"`
	Rules       *rest.Int `json:"security_group_rule" is:"min=-1"`
	// A limit below the usage is refused only if one of these asks for that.
	CheckLimit *rest.Bool `json:"check_limit"`
	Force      *rest.Bool `json:"force"`
}

func (a *api) updateQuotas(r *rest.Request) (rest.Reply, error) {
	body, err := rest.Decode[struct {
		Quota quotaEdit `json:"quota" is:"required"`
	}](r)
	h, edit := quotas.Holder{ProjectID: r.Var("id")}, body.Quota
	if err := cmp.Or(err, a.CheckProject(r, h.ProjectID)); err != nil {
		return rest.Reply{}, err
	}
	wanted := quotas.Amounts{}
	for resource, limit := range map[quotas.Resource]*rest.Int{
		quotas.Networks: edit.Networks, quotas.Subnets: edit.Subnets, quotas.Ports: edit.Ports,
		quotas.Routers: edit.Routers, quotas.FloatingIPs: edit.FloatingIPs,
		quotas.SecurityGroups: edit.Groups, quotas.SecurityGroupRules: edit.Rules,
	} {
		if limit != nil {
			wanted[resource] = int64(*limit)
		}
	}
	force := neutron.Flag(edit.Force, !neutron.Flag(edit.CheckLimit, false))
	if err := a.DB.Tx(r.Context(), func(tx *gorm.DB) error { return quotas.Set(tx, h, wanted, force) }); err != nil {
		return rest.Reply{}, err
	}
	return a.limitsReply(r, h)
}

func (a *api) resetQuotas(r *rest.Request) (rest.Reply, error) {
	return rest.Empty(http.StatusNoContent),
		a.DB.Tx(r.Context(), func(tx *gorm.DB) error { return quotas.ResetNetworks(tx, r.Var("id")) })
}
