// Package hostapi serves the Compute API's aggregates, zones, services and hypervisors.
// Not for import by other programs.
package hostapi

import (
	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/internal/demand"
)

type api struct{ *nova.Base }

// AddRoutes adds the routes of aggregates, zones, services and hypervisors.
func AddRoutes(base *nova.Base, add nova.AddRouteFunc) {
	a := &api{base}
	a.addHosts(add)
}

func (a *api) addHosts(add nova.AddRouteFunc) {
	add(rest.Get, "/os-aggregates", rest.Admin, a.listAggregates)
	add(rest.Post, "/os-aggregates", rest.Admin, a.createAggregate)
	add(rest.Get, "/os-aggregates/{id}", rest.Admin, a.showAggregate)
	add(rest.Put, "/os-aggregates/{id}", rest.Admin, a.updateAggregate)
	add(rest.Delete, "/os-aggregates/{id}", rest.Admin, a.deleteAggregate)
	add(rest.Post, "/os-aggregates/{id}/action", rest.Admin, a.actOnAggregate)
	add(rest.Get, "/os-availability-zone", rest.Reader, a.listZones(false))
	add(rest.Get, "/os-availability-zone/detail", rest.Admin, a.listZones(true))

	add(rest.Get, "/os-services", rest.Admin, nova.Listing(demand.Services, a.listServices))
	add(rest.Put, "/os-services/{id}", rest.Admin, a.updateService)
	add(rest.Delete, "/os-services/{id}", rest.Admin, a.deleteService)

	add(rest.Get, "/os-hypervisors", rest.Admin, nova.Listing(demand.Hypervisors, a.listHypervisors(false)))
	add(rest.Get, "/os-hypervisors/detail", rest.Admin, nova.Listing(demand.Hypervisors, a.listHypervisors(true)))
	add(rest.Get, "/os-hypervisors/statistics", rest.Admin, nova.Before(88, a.hypervisorStatistics))
	add(rest.Get, "/os-hypervisors/{id}", rest.Admin, a.showHypervisor)
	add(rest.Get, "/os-hypervisors/{id}/uptime", rest.Admin, nova.Before(88, a.hypervisorUptime))
	add(rest.Get, "/os-hypervisors/{pattern}/search", rest.Admin, nova.Before(53, a.searchHypervisors(false)))
	add(rest.Get, "/os-hypervisors/{pattern}/servers", rest.Admin, nova.Before(53, a.searchHypervisors(true)))
}
