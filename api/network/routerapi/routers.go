// Package routerapi serves Neutron's routers and floating addresses. Not for import by other programs.
package routerapi

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"gorm.io/gorm"

	"github.com/ferry/ferry/api/network/neutron"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/networks"
	"github.com/ferry/ferry/catalog/routers"
	"github.com/ferry/ferry/db/networkdb"
	"github.com/ferry/ferry/internal/cloud/vm"
)

type api struct {
	*neutron.API
	routers *neutron.Resource[networkdb.Router, routerView]
}

// Routes returns the routes of routers and floating addresses.
func Routes(base *neutron.API) []rest.Route {
	a := &api{API: base}
	a.routers = &neutron.Resource[networkdb.Router, routerView]{
		Name:   "router",
		Get:    routers.Find,
		Views:  viewRouters,
		Flags:  map[string]string{"admin_state_up": "NOT disabled"},
		Create: neutron.Creating(a.createRouter),
		Update: neutron.Updating(updateRouter),
		Delete: func(_ *rest.Request, tx *gorm.DB, router *networkdb.Router) error { return routers.Delete(tx, router) },
	}
	one := a.routers.Path() + "/{id}"
	return slices.Concat(a.routers.Routes(base), a.floatingIPs().Routes(base), []rest.Route{
		rest.Put(one+"/add_router_interface", rest.Member, a.changeInterface(addInterface)),
		rest.Put(one+"/remove_router_interface", rest.Member, a.changeInterface(removeInterface)),
		rest.Put(one+"/add_extraroutes", rest.Member, a.changeRoutes(true)),
		rest.Put(one+"/remove_extraroutes", rest.Member, a.changeRoutes(false)),
	})
}

type routerView struct {
	neutron.Standard
	Status      string       `json:"status"`
	Up          bool         `json:"admin_state_up"`
	Gateway     *gatewayView `json:"external_gateway_info"`
	Routes      []vm.Route   `json:"routes"`
	Distributed bool         `json:"distributed"`
	HA          bool         `json:"ha"`
	FlavorID    *string      `json:"flavor_id"`
	Zones       [0]string    `json:"availability_zones"`
	ZoneHints   [0]string    `json:"availability_zone_hints"`
}

type gatewayView struct {
	NetworkID string            `json:"network_id"`
	SNAT      bool              `json:"enable_snat"`
	FixedIPs  []neutron.FixedIP `json:"external_fixed_ips"`
}

func viewRouters(_ *rest.Request, read *gorm.DB, rows []networkdb.Router) ([]routerView, error) {
	ports, portsErr := portsByID(read, rest.Map(rows, func(r *networkdb.Router) string { return r.GatewayPortID }))
	networkIDs := map[string]bool{}
	for _, port := range ports {
		networkIDs[port.NetworkID] = true
	}
	subnets, err := networks.SubnetsOf(read, slices.Collect(maps.Keys(networkIDs))...)
	return rest.Map(rows, func(router *networkdb.Router) routerView {
		view := routerView{
			Standard: neutron.StandardOf(&router.Resource),
			Status:   networks.Active, Up: !router.Disabled, Routes: neutron.List(router.Routes),
		}
		if port := ports[router.GatewayPortID]; port != nil {
			view.Gateway = &gatewayView{port.NetworkID, router.SNAT, neutron.ViewFixedIPs(subnets, port)}
		}
		return view
	}), cmp.Or(portsErr, err)
}

func portsByID(read *gorm.DB, ids []string) (map[string]*networkdb.Port, error) {
	ports, err := networkdb.Ports(read.Where("id IN ?", ids))
	byID := make(map[string]*networkdb.Port, len(ports))
	for i := range ports {
		byID[ports[i].ID] = &ports[i]
	}
	return byID, err
}

// settings are the attributes that both make and change a router.
type settings struct {
	Up      *rest.Bool                     `json:"admin_state_up"`
	Gateway neutron.Optional[*gatewayInfo] `json:"external_gateway_info"`

	Distributed json.RawMessage `json:"distributed" lacks:"distributed routers: a gateway is on one host at a time"`
	HA          json.RawMessage `json:"ha" lacks:"ha: OVN moves any router's gateway when its host fails"`
	FlavorID    json.RawMessage `json:"flavor_id" lacks:"router flavors"`
	ZoneHints   json.RawMessage `json:"availability_zone_hints" lacks:"availability zones for routers"`
	NDPProxy    json.RawMessage `json:"enable_ndp_proxy" lacks:"NDP proxies"`
	QoSPolicyID json.RawMessage `json:"qos_policy_id" lacks:"QoS policies"`
}

type gatewayInfo struct {
	NetworkID   *string           `json:"network_id"`
	SNAT        *rest.Bool        `json:"enable_snat"`
	FixedIPs    []neutron.FixedIP `json:"external_fixed_ips"`
	QoSPolicyID json.RawMessage   `json:"qos_policy_id" lacks:"QoS policies"`
}

func (s *settings) applyTo(r *rest.Request, tx *gorm.DB, router *networkdb.Router) error {
	router.Disabled = !neutron.Flag(s.Up, !router.Disabled)
	info := cmp.Or(s.Gateway.Value, &gatewayInfo{})
	fixedIPs, err := neutron.FixedIPs("external_fixed_ips", info.FixedIPs)
	switch {
	case err != nil || !s.Gateway.Given:
		return err
	case rest.OrEmpty(info.NetworkID) != "":
		return routers.SetGateway(tx, r.Caller, router,
			routers.Gateway{NetworkID: *info.NetworkID, SNAT: (*bool)(info.SNAT), FixedIPs: fixedIPs})
	case info.SNAT != nil || len(fixedIPs) > 0:
		return rest.Invalid("router.external_gateway_info.network_id", "it is required")
	}
	return routers.ClearGateway(tx, router)
}

type newRouter struct {
	neutron.New
	settings
	Routes json.RawMessage `json:"routes" lacks:"routes on a new router, which has no interface yet; update it later"`
}

func (a *api) createRouter(
	r *rest.Request, tx *gorm.DB, standard networkdb.Resource, body newRouter,
) (networkdb.Router, error) {
	router := networkdb.Router{Resource: standard}
	if err := a.RequireOVN("routers"); err != nil {
		return router, err
	} else if err := body.applyTo(r, tx, &router); err != nil {
		return router, err
	}
	err := routers.Create(tx, &router)
	return router, err
}

type routerEdit struct {
	neutron.Edit
	settings
	Routes neutron.Optional[[]neutron.Route] `json:"routes"`
}

func updateRouter(r *rest.Request, tx *gorm.DB, router *networkdb.Router, body routerEdit) error {
	routes, err := neutron.Routes("router.routes", body.Routes.Value)
	if err == nil {
		err = body.applyTo(r, tx, router)
	}
	if err == nil && body.Routes.Given {
		err = routers.SetRoutes(tx, r.Caller, router, routes)
	}
	if err != nil {
		return err
	}
	return routers.Save(tx, router)
}

// changeRoutes adds or removes routes, and leaves the others alone. It may be repeated.
func (a *api) changeRoutes(add bool) rest.Handler {
	return func(r *rest.Request) (rest.Reply, error) {
		body, bodyErr := rest.Decode[struct {
			Router struct {
				Routes []neutron.Route `json:"routes"`
			} `json:"router" is:"required"`
		}](r)
		named, err := neutron.Routes("router.routes", body.Router.Routes)
		if err := cmp.Or(bodyErr, err); err != nil {
			return rest.Reply{}, err
		}
		return a.routers.Change(a.API, r, func(tx *gorm.DB, router *networkdb.Router) (rest.Reply, error) {
			routes := slices.DeleteFunc(slices.Clone(router.Routes),
				func(route vm.Route) bool { return slices.Contains(named, route) })
			if add {
				routes = append(routes, named...)
			}
			if err := routers.SetRoutes(tx, r.Caller, router, routes); err != nil {
				return rest.Reply{}, err
			} else if err := routers.Save(tx, router); err != nil {
				return rest.Reply{}, err
			}
			return a.routers.Reply(r, tx, *router)
		})
	}
}
