package demand

import (
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/ferry/ferry/internal/fault"
)

// List describes the query parameters that a list route accepts.
type List struct {
	Path string
	// Filters narrow the list, Options shape it, and Sorts are the values of sort_key.
	Filters, Options, Sorts []string
	// Refused gives the reason for each of the other keys that Nova or Glance knows.
	Refused map[string]string
	// StrictFrom is the microversion from which Nova refuses an unknown key. Clients of earlier microversions
	// rely on such keys being ignored.
	StrictFrom int
	// Properties means that any other key is a filter on the property of that name.
	Properties bool
}

const never = 1 << 30

var (
	fields = strings.Fields
	paged  = fields("limit marker")
	sorted = fields("limit marker sort_key sort_dir")
)

func refuseEach(keys, reason string) map[string]string {
	refused := map[string]string{}
	for _, key := range fields(keys) {
		refused[key] = reason
	}
	return refused
}

const noSuchFilter = "Ferry does not filter by it"

// The lists of the Compute API.
var (
	Servers = List{
		Path:       "/compute/v2.1/servers",
		StrictFrom: 75,
		Options:    append(fields("all_tenants"), sorted...),
		Filters: fields(
			`access_ip_v4 access_ip_v6 auto_disk_config availability_zone changes-before changes-since config_drive created_at
			deleted description display_description display_name flavor host hostname image image_ref ip ip6 kernel_id key_name launch_index
			launched_at locked locked_by name node not-tags not-tags-any power_state progress project_id ramdisk_id reservation_id
			root_device_name status tags tags-any task_state tenant_id terminated_at user_id uuid vm_state`,
		),
		Sorts: fields(
			`access_ip_v4 access_ip_v6 auto_disk_config availability_zone config_drive created_at display_description display_name
			host hostname image_ref instance_type_id kernel_id key_name launch_index launched_at locked locked_by node power_state progress
			project_id ramdisk_id root_device_name task_state terminated_at updated_at user_id uuid vm_state`,
		),
		Refused: refuseEach(
			"soft_deleted block_device_mapping services metadata system_metadata info_cache security_groups pci_devices",
			noSuchFilter,
		),
	}
	Flavors = List{
		Path:       "/compute/v2.1/flavors",
		StrictFrom: 75,
		Filters:    fields("is_public minDisk minRam name"),
		Options:    sorted,
		Sorts: fields(
			"created_at description disabled ephemeral_gb flavorid id is_public memory_mb name root_gb rxtx_factor swap updated_at vcpu_weight vcpus",
		),
	}
	Migrations = List{
		Path:       "/compute/v2.1/os-migrations",
		StrictFrom: 59,
		Options:    paged,
		Filters: fields(
			"changes-before changes-since hidden host instance_uuid migration_type project_id source_compute status user_id",
		),
	}
	Actions = List{
		Path:       "/compute/v2.1/servers/{id}/os-instance-actions",
		StrictFrom: 58,
		Filters:    fields("changes-before changes-since"),
		Options:    paged,
	}
	Hypervisors = List{
		Path:       "/compute/v2.1/os-hypervisors",
		StrictFrom: 53,
		Filters:    fields("hypervisor_hostname_pattern"),
		Options:    fields("limit marker with_servers"),
	}
	Services     = List{Path: "/compute/v2.1/os-services", StrictFrom: 75, Filters: fields("binary host")}
	Keypairs     = List{Path: "/compute/v2.1/os-keypairs", StrictFrom: 75, Filters: fields("user_id"), Options: paged}
	ServerGroups = List{
		Path: "/compute/v2.1/os-server-groups", StrictFrom: 75, Options: fields("all_projects limit offset"),
	}
	Usage = List{
		Path:       "/compute/v2.1/os-simple-tenant-usage",
		StrictFrom: 75,
		Filters:    fields("end start"),
		Options:    fields("detailed limit marker"),
	}
	ImageProxy = List{
		Path: "/compute/v2.1/images", StrictFrom: never, Options: paged,
		Filters: fields("changes-since minDisk minRam name property-* server status type"),
	}
)

// Images is Glance's list.
var Images = List{
	Path:       "/image/v2/images",
	Properties: true,
	Options:    append(fields("sort"), sorted...),
	Filters: fields(
		`checksum container_format created_at disk_format id member_status min_disk min_disk_max min_disk_min min_ram min_ram_max
		min_ram_min name os_hash_algo os_hash_value os_hidden owner protected size size_max size_min status tag updated_at virtual_size
		virtual_size_max virtual_size_min visibility`,
	),
	Sorts:   fields("container_format created_at disk_format id name size status updated_at"),
	Refused: refuseEach("changes-since", "use updated_at=gte:TIME"),
}

// The lists of the Identity API.
var (
	Projects    = List{Path: "/identity/v3/projects", Filters: fields("domain_id enabled is_domain name parent_id")}
	Users       = List{Path: "/identity/v3/users", Filters: fields("domain_id enabled name")}
	Credentials = List{Path: "/identity/v3/users/{id}/application_credentials", Filters: fields("name")}
	Assignments = List{
		Path:    "/identity/v3/role_assignments",
		Options: fields("effective include_names include_subtree"),
		Filters: fields(
			"group.id role.id scope.OS-INHERIT:inherited_to scope.domain.id scope.project.id scope.system user.id",
		),
	}
)

// Lists holds every list route.
var Lists = []List{
	Servers, Flavors, Migrations, Actions, Hypervisors, Services, Keypairs,
	ServerGroups, Usage, ImageProxy, Images, Projects, Users, Credentials, Assignments,
}

// Check refuses a query that the list would not honour at a microversion, which is 0 in an API that has none.
func (l List) Check(query url.Values, version int) error {
	for _, key := range slices.Sorted(maps.Keys(query)) {
		switch {
		case l.Refused[key] != "":
			return fault.New(fault.Invalid, "Invalid input for query parameter %s: %s.", key, l.Refused[key])
		case slices.Contains(l.Filters, key), slices.Contains(l.Options, key), l.Properties:
		case version >= l.StrictFrom, key == "sort_key", key == "sort_dir":
			return fault.New(fault.Invalid, "Invalid input for query parameters: there is no %.80s here.", key)
		}
	}
	return nil
}
