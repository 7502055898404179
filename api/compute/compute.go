// Package compute serves Nova's Compute API, microversions 2.1 to 2.84. Each resource has a file,
// and its differences between versions are all in there. Not for import by other programs.
package compute

import (
	"cmp"
	"net/http"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/catalog/aggregates"
	"github.com/ferry/ferry/catalog/flavors"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/rpc"
)

const (
	prefix = "/compute"
	root   = "/v2.1"
)

type api struct {
	db          *db.DB
	node        *rpc.Node
	defaultZone string
	flavors     *flavors.Catalog
	aggregates  *aggregates.Catalog
}

type handler func(*request) (rest.Reply, error)

// New returns the API.
func New(database *db.DB, node *rpc.Node, defaultZone string) rest.API {
	a := &api{database, node, defaultZone, flavors.New(database), aggregates.New(database, defaultZone)}
	routes := []rest.Route{rest.Get("", rest.Public, listVersions)}
	add := func(route func(string, rest.Access, rest.Handler) rest.Route, path string, access rest.Access, h handler) {
		routes = append(routes, route(root+path, access, negotiated(h)))
	}
	add(rest.Get, "", rest.Public, showVersion)

	add(rest.Get, "/servers", rest.Reader, a.listServers)
	add(rest.Get, "/servers/detail", rest.Reader, a.listServerDetails)
	add(rest.Post, "/servers", rest.Member, a.createServer)
	add(rest.Get, "/servers/{id}", rest.Reader, a.showServer)
	add(rest.Delete, "/servers/{id}", rest.Member, a.deleteServer)
	add(rest.Post, "/servers/{id}/action", rest.Member, a.actOnServer)
	add(rest.Get, "/servers/{id}/os-instance-actions", rest.Reader, a.listActions)
	add(rest.Get, "/servers/{id}/os-instance-actions/{request}", rest.Reader, a.showAction)
	add(rest.Get, "/servers/{id}/migrations", rest.Admin, from(23, a.listLiveMigrations))
	add(rest.Get, "/os-migrations", rest.Admin, a.listMigrations)

	add(rest.Get, "/flavors", rest.Reader, a.listFlavors)
	add(rest.Get, "/flavors/detail", rest.Reader, a.listFlavorDetails)
	add(rest.Post, "/flavors", rest.Admin, a.createFlavor)
	add(rest.Get, "/flavors/{id}", rest.Reader, a.showFlavor)
	add(rest.Put, "/flavors/{id}", rest.Admin, from(55, a.updateFlavor))
	add(rest.Delete, "/flavors/{id}", rest.Admin, a.deleteFlavor)
	add(rest.Post, "/flavors/{id}/action", rest.Admin, a.changeFlavorAccess)
	add(rest.Get, "/flavors/{id}/os-flavor-access", rest.Admin, a.listFlavorAccess)
	add(rest.Get, "/flavors/{id}/os-extra_specs", rest.Reader, a.listExtraSpecs)
	add(rest.Post, "/flavors/{id}/os-extra_specs", rest.Admin, a.setExtraSpecs)
	add(rest.Get, "/flavors/{id}/os-extra_specs/{key}", rest.Reader, a.showExtraSpec)
	add(rest.Put, "/flavors/{id}/os-extra_specs/{key}", rest.Admin, a.setExtraSpec)
	add(rest.Delete, "/flavors/{id}/os-extra_specs/{key}", rest.Admin, a.deleteExtraSpec)

	add(rest.Get, "/os-aggregates", rest.Admin, a.listAggregates)
	add(rest.Post, "/os-aggregates", rest.Admin, a.createAggregate)
	add(rest.Get, "/os-aggregates/{id}", rest.Admin, a.showAggregate)
	add(rest.Put, "/os-aggregates/{id}", rest.Admin, a.updateAggregate)
	add(rest.Delete, "/os-aggregates/{id}", rest.Admin, a.deleteAggregate)
	add(rest.Post, "/os-aggregates/{id}/action", rest.Admin, a.actOnAggregate)
	add(rest.Get, "/os-availability-zone", rest.Reader, a.listZones(false))
	add(rest.Get, "/os-availability-zone/detail", rest.Admin, a.listZones(true))

	add(rest.Get, "/os-services", rest.Admin, a.listServices)
	add(rest.Put, "/os-services/{id}", rest.Admin, a.updateService)

	add(rest.Get, "/os-hypervisors", rest.Admin, a.listHypervisors(false))
	add(rest.Get, "/os-hypervisors/detail", rest.Admin, a.listHypervisors(true))
	add(rest.Get, "/os-hypervisors/statistics", rest.Admin, a.hypervisorStatistics)
	add(rest.Get, "/os-hypervisors/{id}", rest.Admin, a.showHypervisor)
	add(rest.Get, "/os-hypervisors/{id}/uptime", rest.Admin, a.hypervisorUptime)
	add(rest.Get, "/os-hypervisors/{pattern}/search", rest.Admin, before(53, a.searchHypervisors(false)))
	add(rest.Get, "/os-hypervisors/{pattern}/servers", rest.Admin, before(53, a.searchHypervisors(true)))

	return rest.API{Prefix: prefix, Routes: routes, ErrorBody: faultBody}
}

var faultNames = map[int]string{
	http.StatusBadRequest:            "badRequest",
	http.StatusForbidden:             "forbidden",
	http.StatusNotFound:              "itemNotFound",
	http.StatusMethodNotAllowed:      "badMethod",
	http.StatusConflict:              "conflictingRequest",
	http.StatusRequestEntityTooLarge: "overLimit",
	http.StatusNotImplemented:        "notImplemented",
	http.StatusServiceUnavailable:    "serviceUnavailable",
}

func faultBody(status int, message string) any {
	type body struct {
		Code    int    `json:"code"`
		Message string `json:"message"`
	}
	return map[string]body{cmp.Or(faultNames[status], "computeFault"): {status, message}}
}
