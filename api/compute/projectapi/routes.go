// Package projectapi serves the Compute API's keypairs, server groups, quotas and usage.
// Not for import by other programs.
package projectapi

import (
	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/internal/demand"
)

type api struct{ *nova.Base }

// AddRoutes adds the routes of keypairs, server groups, quotas and usage.
func AddRoutes(base *nova.Base, add nova.AddRouteFunc) {
	a := &api{base}
	a.addProjects(add)
}

// addProjects adds the routes of everything that a project has, other than its servers.
func (a *api) addProjects(add nova.AddRouteFunc) {
	add(rest.Get, "/os-keypairs", rest.Reader, nova.Listing(demand.Keypairs, a.listKeypairs))
	add(rest.Post, "/os-keypairs", rest.Member, a.createKeypair)
	add(rest.Get, "/os-keypairs/{name}", rest.Reader, a.showKeypair)
	add(rest.Delete, "/os-keypairs/{name}", rest.Member, a.deleteKeypair)

	add(rest.Get, "/os-server-groups", rest.Reader, nova.Listing(demand.ServerGroups, a.listServerGroups))
	add(rest.Post, "/os-server-groups", rest.Member, a.createServerGroup)
	add(rest.Get, "/os-server-groups/{id}", rest.Reader, a.showServerGroup)
	add(rest.Delete, "/os-server-groups/{id}", rest.Member, a.deleteServerGroup)

	add(rest.Get, "/limits", rest.Reader, a.showLimits)
	add(rest.Get, "/os-quota-sets/{id}", rest.Reader, a.showQuotas)
	add(rest.Get, "/os-quota-sets/{id}/detail", rest.Reader, a.showQuotaDetail)
	add(rest.Get, "/os-quota-sets/{id}/defaults", rest.Reader, a.showDefaultQuotas)
	add(rest.Put, "/os-quota-sets/{id}", rest.Admin, a.updateQuotas)
	add(rest.Delete, "/os-quota-sets/{id}", rest.Admin, a.resetQuotas)
	add(rest.Get, "/os-quota-class-sets/{id}", rest.Admin, a.showQuotaClass)
	add(rest.Put, "/os-quota-class-sets/{id}", rest.Admin, a.updateQuotaClass)
	add(rest.Get, "/os-simple-tenant-usage", rest.Admin, nova.Listing(demand.Usage, a.listUsage))
	add(rest.Get, "/os-simple-tenant-usage/{id}", rest.Reader, nova.Listing(demand.Usage, a.showUsage))
}
