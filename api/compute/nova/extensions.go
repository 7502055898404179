package nova

import (
	"slices"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/internal/fault"
)

type extension struct{ alias, name, description string }

// extensions lists only what Ferry supports, because old clients decide from this list what to use.
var extensions = []extension{
	{"OS-DCF", "DiskConfig", "A server records its disk configuration."},
	{"OS-EXT-AZ", "ExtendedAvailabilityZone", "A server shows its zone."},
	{"OS-EXT-IPS", "ExtendedIps", "An address shows its type."},
	{"OS-EXT-IPS-MAC", "ExtendedIpsMac", "An address shows its MAC."},
	{"OS-EXT-SRV-ATTR", "ExtendedServerAttributes", "A server shows its host to administrators."},
	{"OS-EXT-STS", "ExtendedStatus", "A server shows its VM, task and power states."},
	{"OS-FLV-EXT-DATA", "FlavorExtraData", "A flavor may have an ephemeral disk."},
	{"OS-SCH-HNT", "SchedulerHints", "A create takes scheduler hints."},
	{"OS-SRV-USG", "ServerUsage", "A server shows when it was launched and deleted."},
	{"os-access-ips", "AccessIPs", "A server records its access addresses."},
	{"os-aggregates", "Aggregates", "Hosts are grouped in aggregates."},
	{"os-availability-zone", "AvailabilityZone", "Hosts lie in zones."},
	{"os-block-device-mapping-v2-boot", "BlockDeviceMappingV2Boot", "A create takes block device mappings."},
	{"os-console-output", "ConsoleOutput", "A guest's serial output can be read."},
	{"os-extended-volumes", "ExtendedVolumes", "A server shows its volumes."},
	{"os-flavor-access", "FlavorAccess", "A flavor may be private to some projects."},
	{"os-flavor-extra-specs", "FlavorExtraSpecs", "A flavor has extra specs."},
	{"os-flavor-manage", "FlavorManage", "Flavors are created and deleted."},
	{"os-flavor-swap", "FlavorSwap", "A flavor may have a swap disk."},
	{"os-hypervisors", "Hypervisors", "Hosts show their size and use."},
	{"os-instance-actions", "InstanceActions", "A server has a history."},
	{"os-keypairs", "Keypairs", "Users keep public keys."},
	{"os-lock-server", "LockServer", "A server can be locked."},
	{"os-migrations", "Migrations", "Resizes and cold migrations are listed."},
	{"os-multiple-create", "MultipleCreate", "One request can create several servers."},
	{"os-pause-server", "PauseServer", "A server can be paused."},
	{"os-quota-class-sets", "QuotaClasses", "The default quotas can be changed."},
	{"os-quota-sets", "Quotas", "Projects have quotas."},
	{"os-server-groups", "ServerGroups", "Servers are kept together or apart."},
	{"os-server-start-stop", "ServerStartStop", "A server can be stopped and started."},
	{"os-services", "Services", "Hosts are enabled, disabled and forced down."},
	{"os-simple-tenant-usage", "SimpleTenantUsage", "A project's use is added up over a period."},
	{"os-suspend-server", "SuspendServer", "A server can be suspended."},
	{"os-used-limits", "UsedLimits", "The limits show what is used."},
	{"os-user-quotas", "UserQuotas", "A user may have quotas within a project."},
}

type extensionView struct {
	Alias       string      `json:"alias"`
	Name        string      `json:"name"`
	Description string      `json:"description"`
	Namespace   string      `json:"namespace"`
	Updated     string      `json:"updated"`
	Links       [0]struct{} `json:"links"`
}

// viewExtension fills in the fixed namespace and date that Nova gives every extension.
func viewExtension(e *extension) extensionView {
	return extensionView{
		Alias: e.alias, Name: e.name, Description: e.description,
		Namespace: "http://docs.openstack.org/compute/ext/fake_xml", Updated: "2014-12-03T00:00:00Z",
	}
}

// ListExtensions serves GET /extensions.
func ListExtensions(*Request) (rest.Reply, error) {
	return rest.OK("extensions", rest.Map(extensions, viewExtension)), nil
}

// ShowExtension serves GET /extensions/{id}.
func ShowExtension(r *Request) (rest.Reply, error) {
	at := slices.IndexFunc(extensions, func(e extension) bool { return e.alias == r.Var("id") })
	if at < 0 {
		return rest.Reply{}, fault.New(fault.NotFound, "Ferry has no extension %s.", r.Var("id"))
	}
	return rest.OK("extension", viewExtension(&extensions[at])), nil
}
