// Package serverapi serves the Compute API's servers, their actions and their history.
// Not for import by other programs.
package serverapi

import (
	"github.com/ferry/ferry/api/compute/nova"
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/internal/demand"
)

type api struct{ *nova.Base }

// AddRoutes adds the routes of servers, their history and their networks.
func AddRoutes(base *nova.Base, add nova.AddRouteFunc) {
	a := &api{base}
	a.addServers(add)
	a.addAttachments(add)
	a.addInterfaces(add)
}

const ActionPath = "/servers/{id}/action"

func (a *api) addServers(add nova.AddRouteFunc) {
	add(rest.Get, "/servers", rest.Reader, nova.Listing(demand.Servers, a.listServers))
	add(rest.Get, "/servers/detail", rest.Reader, nova.Listing(demand.Servers, a.listServerDetails))
	add(rest.Post, "/servers", rest.Member, a.createServer)
	add(rest.Get, "/servers/{id}", rest.Reader, a.showServer)
	add(rest.Put, "/servers/{id}", rest.Member, a.updateServer)
	add(rest.Delete, "/servers/{id}", rest.Member, a.deleteServer)
	add(rest.Post, ActionPath, rest.Member, a.actOnServer)

	add(rest.Get, "/servers/{id}/metadata", rest.Reader, a.listMetadata)
	add(rest.Post, "/servers/{id}/metadata", rest.Member, a.setMetadata(false))
	add(rest.Put, "/servers/{id}/metadata", rest.Member, a.setMetadata(true))
	add(rest.Get, "/servers/{id}/metadata/{key:.+}", rest.Reader, a.showMetadataItem)
	add(rest.Put, "/servers/{id}/metadata/{key:.+}", rest.Member, a.setMetadataItem)
	add(rest.Delete, "/servers/{id}/metadata/{key:.+}", rest.Member, a.deleteMetadataItem)

	add(rest.Get, "/servers/{id}/tags", rest.Reader, nova.From(26, a.listTags))
	add(rest.Put, "/servers/{id}/tags", rest.Member, nova.From(26, a.replaceTags))
	add(rest.Delete, "/servers/{id}/tags", rest.Member, nova.From(26, a.deleteTags))
	add(rest.Get, "/servers/{id}/tags/{tag}", rest.Reader, nova.From(26, a.checkTag))
	add(rest.Put, "/servers/{id}/tags/{tag}", rest.Member, nova.From(26, a.addTag))
	add(rest.Delete, "/servers/{id}/tags/{tag}", rest.Member, nova.From(26, a.deleteTags))

	add(rest.Get, "/servers/{id}/ips", rest.Reader, a.listAddresses)
	add(rest.Get, "/servers/{id}/ips/{label}", rest.Reader, a.listAddressesOnNetwork)

	add(rest.Get, "/servers/{id}/os-instance-actions", rest.Reader, nova.Listing(demand.Actions, a.listActions))
	add(rest.Get, "/servers/{id}/os-instance-actions/{request}", rest.Reader, a.showAction)
	add(rest.Get, "/servers/{id}/migrations", rest.Admin, nova.From(23, a.listLiveMigrations))
	add(rest.Get, "/servers/{id}/migrations/{migration}", rest.Admin, nova.From(23, a.showLiveMigration))
	add(rest.Delete, "/servers/{id}/migrations/{migration}", rest.Admin, nova.From(24, a.abortLiveMigration))
	add(rest.Post, "/servers/{id}/migrations/{migration}/action", rest.Admin, nova.From(22, a.actOnLiveMigration))
	add(rest.Get, "/os-networks", rest.Reader, nova.Before(36, a.listNetworks))
	add(rest.Get, "/os-networks/{id}", rest.Reader, nova.Before(36, a.showNetwork))
	add(rest.Get, "/os-migrations", rest.Admin, nova.Listing(demand.Migrations, a.listMigrations))
}

// AddUnsupportedRoutes adds a refusal for each of Nova's routes that Ferry lacks. Call it last, because its
// patterns also match some routes that Ferry has.
func AddUnsupportedRoutes(base *nova.Base, add nova.AddRouteFunc) { (&api{base}).addUnsupported(add) }
