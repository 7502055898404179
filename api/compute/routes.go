package compute

import (
	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/internal/demand"
)

const actionPath = "/servers/{id}/action"

func (a *api) addServers(add adder) {
	add(rest.Get, "/servers", rest.Reader, listing(demand.Servers, a.listServers))
	add(rest.Get, "/servers/detail", rest.Reader, listing(demand.Servers, a.listServerDetails))
	add(rest.Post, "/servers", rest.Member, a.createServer)
	add(rest.Get, "/servers/{id}", rest.Reader, a.showServer)
	add(rest.Put, "/servers/{id}", rest.Member, a.updateServer)
	add(rest.Delete, "/servers/{id}", rest.Member, a.deleteServer)
	add(rest.Post, actionPath, rest.Member, a.actOnServer)

	add(rest.Get, "/servers/{id}/metadata", rest.Reader, a.listMetadata)
	add(rest.Post, "/servers/{id}/metadata", rest.Member, a.setMetadata(false))
	add(rest.Put, "/servers/{id}/metadata", rest.Member, a.setMetadata(true))
	add(rest.Get, "/servers/{id}/metadata/{key:.+}", rest.Reader, a.showMetadataItem)
	add(rest.Put, "/servers/{id}/metadata/{key:.+}", rest.Member, a.setMetadataItem)
	add(rest.Delete, "/servers/{id}/metadata/{key:.+}", rest.Member, a.deleteMetadataItem)

	add(rest.Get, "/servers/{id}/tags", rest.Reader, from(26, a.listTags))
	add(rest.Put, "/servers/{id}/tags", rest.Member, from(26, a.replaceTags))
	add(rest.Delete, "/servers/{id}/tags", rest.Member, from(26, a.deleteTags))
	add(rest.Get, "/servers/{id}/tags/{tag}", rest.Reader, from(26, a.checkTag))
	add(rest.Put, "/servers/{id}/tags/{tag}", rest.Member, from(26, a.addTag))
	add(rest.Delete, "/servers/{id}/tags/{tag}", rest.Member, from(26, a.deleteTags))

	add(rest.Get, "/servers/{id}/ips", rest.Reader, a.listAddresses)
	add(rest.Get, "/servers/{id}/ips/{label}", rest.Reader, a.listAddressesOnNetwork)
	add(rest.Get, "/servers/{id}/os-volume_attachments", rest.Reader, a.listNone("volumeAttachments"))
	add(rest.Get, "/servers/{id}/os-security-groups", rest.Reader, a.listNone("security_groups"))

	add(rest.Get, "/servers/{id}/os-instance-actions", rest.Reader, listing(demand.Actions, a.listActions))
	add(rest.Get, "/servers/{id}/os-instance-actions/{request}", rest.Reader, a.showAction)
	add(rest.Get, "/servers/{id}/migrations", rest.Admin, from(23, a.listLiveMigrations))
	add(rest.Get, "/os-migrations", rest.Admin, listing(demand.Migrations, a.listMigrations))
}

func (a *api) addFlavors(add adder) {
	add(rest.Get, "/flavors", rest.Reader, listing(demand.Flavors, a.listFlavors))
	add(rest.Get, "/flavors/detail", rest.Reader, listing(demand.Flavors, a.listFlavorDetails))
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
}

// addProjects adds what projects have besides servers.
func (a *api) addProjects(add adder) {
	add(rest.Get, "/os-keypairs", rest.Reader, listing(demand.Keypairs, a.listKeypairs))
	add(rest.Post, "/os-keypairs", rest.Member, a.createKeypair)
	add(rest.Get, "/os-keypairs/{name}", rest.Reader, a.showKeypair)
	add(rest.Delete, "/os-keypairs/{name}", rest.Member, a.deleteKeypair)

	add(rest.Get, "/os-server-groups", rest.Reader, listing(demand.ServerGroups, a.listServerGroups))
	add(rest.Post, "/os-server-groups", rest.Member, a.createServerGroup)
	add(rest.Get, "/os-server-groups/{id}", rest.Reader, a.showServerGroup)
	add(rest.Delete, "/os-server-groups/{id}", rest.Member, a.deleteServerGroup)

	add(rest.Get, "/os-networks", rest.Reader, before(36, a.listNetworks))
	add(rest.Get, "/os-networks/{id}", rest.Reader, before(36, a.showNetwork))

	add(rest.Get, "/limits", rest.Reader, a.showLimits)
	add(rest.Get, "/os-quota-sets/{id}", rest.Reader, a.showQuotas)
	add(rest.Get, "/os-quota-sets/{id}/detail", rest.Reader, a.showQuotaDetail)
	add(rest.Get, "/os-quota-sets/{id}/defaults", rest.Reader, a.showDefaultQuotas)
	add(rest.Put, "/os-quota-sets/{id}", rest.Admin, a.updateQuotas)
	add(rest.Delete, "/os-quota-sets/{id}", rest.Admin, a.resetQuotas)
	add(rest.Get, "/os-quota-class-sets/{id}", rest.Admin, a.showQuotaClass)
	add(rest.Put, "/os-quota-class-sets/{id}", rest.Admin, a.updateQuotaClass)
	add(rest.Get, "/os-simple-tenant-usage", rest.Admin, listing(demand.Usage, a.listUsage))
	add(rest.Get, "/os-simple-tenant-usage/{id}", rest.Reader, listing(demand.Usage, a.showUsage))
}

func (a *api) addHosts(add adder) {
	add(rest.Get, "/os-aggregates", rest.Admin, a.listAggregates)
	add(rest.Post, "/os-aggregates", rest.Admin, a.createAggregate)
	add(rest.Get, "/os-aggregates/{id}", rest.Admin, a.showAggregate)
	add(rest.Put, "/os-aggregates/{id}", rest.Admin, a.updateAggregate)
	add(rest.Delete, "/os-aggregates/{id}", rest.Admin, a.deleteAggregate)
	add(rest.Post, "/os-aggregates/{id}/action", rest.Admin, a.actOnAggregate)
	add(rest.Get, "/os-availability-zone", rest.Reader, a.listZones(false))
	add(rest.Get, "/os-availability-zone/detail", rest.Admin, a.listZones(true))

	add(rest.Get, "/os-services", rest.Admin, listing(demand.Services, a.listServices))
	add(rest.Put, "/os-services/{id}", rest.Admin, a.updateService)
	add(rest.Delete, "/os-services/{id}", rest.Admin, a.deleteService)

	add(rest.Get, "/os-hypervisors", rest.Admin, listing(demand.Hypervisors, a.listHypervisors(false)))
	add(rest.Get, "/os-hypervisors/detail", rest.Admin, listing(demand.Hypervisors, a.listHypervisors(true)))
	add(rest.Get, "/os-hypervisors/statistics", rest.Admin, a.hypervisorStatistics)
	add(rest.Get, "/os-hypervisors/{id}", rest.Admin, a.showHypervisor)
	add(rest.Get, "/os-hypervisors/{id}/uptime", rest.Admin, a.hypervisorUptime)
	add(rest.Get, "/os-hypervisors/{pattern}/search", rest.Admin, before(53, a.searchHypervisors(false)))
	add(rest.Get, "/os-hypervisors/{pattern}/servers", rest.Admin, before(53, a.searchHypervisors(true)))
}
