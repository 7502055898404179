package simcloud_test

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	. "github.com/ferry/ferry/test/apitest"
)

// validRequests are the seeds of the fuzzing, with at least one for each decoder of a body. IMAGE and PROJECT
// are replaced with real ids.
const validRequests = `
POST servers {"server": {"name": "n", "flavorRef": "small", "imageRef": "IMAGE", "networks": [{"uuid": "x", "fixed_ip": "10.0.0.9"}], "metadata": {"a": "b"}, "tags": ["t"], "user_data": "aGk=", "key_name": "k", "max_count": 2, "accessIPv6": "::1", "description": "d", "security_groups": [{"name": "default"}], "block_device_mapping_v2": []}, "os:scheduler_hints": {"same_host": ["x"]}}
POST servers {"server": {"name": "n", "flavorRef": "huge", "imageRef": "IMAGE", "networks": "none", "availability_zone": "nova:host1", "OS-DCF:diskConfig": "AUTO", "adminPass": "p", "metadata": {"a": "b"}, "description": "d"}}
PUT servers/{id} {"server": {"name": "n", "description": "d", "accessIPv4": "1.2.3.4", "OS-DCF:diskConfig": "AUTO"}}
POST servers/{id}/action {"resize": {"flavorRef": "huge", "OS-DCF:diskConfig": "AUTO"}}
POST servers/{id}/action {"migrate": {"host": "host9"}}
POST servers/{id}/action {"reboot": {"type": "HARD"}}
POST servers/{id}/action {"lock": {"locked_reason": "r"}}
POST servers/{id}/action {"os-resetState": {"state": "active"}}
POST servers/{id}/action {"os-getConsoleOutput": {"length": 1}}
POST servers/{id}/action {"createImage": {"name": "i", "metadata": {"k": "v"}}}
POST servers/{id}/action {"createBackup": {"name": "b", "backup_type": "daily", "rotation": 1, "metadata": {"k": "v"}}}
POST servers/{id}/metadata {"metadata": {"k": "v"}}
PUT servers/{id}/metadata/{key} {"meta": {"k": "v"}}
PUT servers/{id}/tags {"tags": ["k", "l"]}
POST flavors {"flavor": {"id": "f", "name": "f", "vcpus": 1, "ram": "1", "disk": 1, "swap": 1, "rxtx_factor": 1.5, "os-flavor-access:is_public": false, "description": "d"}}
PUT flavors/{id} {"flavor": {"description": "d"}}
POST flavors/{id}/action {"addTenantAccess": {"tenant": "PROJECT"}}
POST flavors/{id}/os-extra_specs {"extra_specs": {"k": 1}}
PUT flavors/{id}/os-extra_specs/{key} {"k": "v"}
POST os-keypairs {"keypair": {"name": "k", "type": "ssh", "public_key": "ssh-ed25519 AAAA", "user_id": "u"}}
POST os-server-groups {"server_group": {"name": "g", "policy": "anti-affinity", "rules": {"max_server_per_host": 2}}}
PUT os-quota-sets/{id} {"quota_set": {"cores": 99, "ram": "-1", "force": "True"}}
PUT os-quota-class-sets/{id} {"quota_class_set": {"cores": 99}}
POST os-aggregates {"aggregate": {"name": "b", "availability_zone": "z"}}
PUT os-aggregates/{id} {"aggregate": {"name": "c", "availability_zone": "z"}}
POST os-aggregates/{id}/action {"set_metadata": {"metadata": {"k": "v"}}}
POST os-aggregates/{id}/action {"add_host": {"host": "host9"}}
PUT os-services/enable {"host": "host1", "binary": "nova-compute", "disabled_reason": "r", "forced_down": false}
POST /identity/v3/auth/tokens {"auth": {"identity": {"methods": ["token"], "token": {"id": "t"}, "password": {"user": {"name": "n", "domain": {"id": "default"}}}}, "scope": {"project": {"id": "PROJECT"}}}}
POST /identity/v3/projects {"project": {"name": "p", "description": "d", "enabled": true, "domain_id": "default"}}
PATCH /identity/v3/users/{id} {"user": {"name": "u", "email": "e", "default_project_id": "PROJECT"}}
POST /image/v2/images {"name": "i", "disk_format": "raw", "min_ram": 1, "tags": ["t"], "owner": "PROJECT", "os_shutdown_timeout": "1"}
PATCH /image/v2/images/{id} [{"op": "replace", "path": "/name", "value": "n"}, {"op": "add", "path": "/min_disk", "value": 1}]
POST servers/{id}/os-volume_attachments {"volumeAttachment": {"volumeId": "v", "device": "/dev/vdc", "tag": "t", "delete_on_termination": true}}
PUT servers/{id}/os-volume_attachments/{volume} {"volumeAttachment": {"volumeId": "v", "device": "/dev/vdc", "tag": "t", "delete_on_termination": true}}
POST /volume/v3/volumes {"volume": {"size": 1, "name": "n", "description": "d", "metadata": {"k": "v"}, "volume_type": "local", "availability_zone": "nova", "imageRef": "IMAGE"}, "OS-SCH-HNT:scheduler_hints": {"local_to_instance": "s"}}
PUT /volume/v3/volumes/{id} {"volume": {"name": "n", "display_description": "d", "metadata": {"k": "v"}}}
POST /volume/v3/volumes/{id}/action {"os-attach": {"instance_uuid": "s", "mountpoint": "/dev/vdb", "mode": "rw"}}
POST /volume/v3/volumes/{id}/action {"os-retype": {"new_type": "local", "migration_policy": "never"}}
POST /volume/v3/volumes/{id}/action {"os-volume_upload_image": {"image_name": "i", "disk_format": "raw", "force": false}}
POST /volume/v3/volumes/{id}/action {"os-set_image_metadata": {"metadata": {"k": "v"}}}
POST /volume/v3/volumes/{id}/action {"os-reset_status": {"status": "in-use", "attach_status": "attached"}}
POST /volume/v3/snapshots {"snapshot": {"volume_id": "v", "name": "n", "force": "True", "metadata": {"k": "v"}}}
POST /volume/v3/types {"volume_type": {"name": "t", "description": "d", "extra_specs": {"k": "v"}, "is_public": false}}
POST /volume/v3/types/{id}/action {"addProjectAccess": {"project": "PROJECT"}}
PUT /volume/v3/os-quota-sets/{id} {"quota_set": {"volumes": 99, "gigabytes_local": "-1"}}
POST /network/v2.0/networks {"networks": [{"name": "n", "mtu": 1400, "tags": ["t"], "project_id": "PROJECT", "provider:network_type": "vlan", "provider:physical_network": "p", "provider:segmentation_id": 7}]}
PUT /network/v2.0/networks/{id} {"network": {"description": "d", "mtu": 1300, "shared": true, "admin_state_up": true}}
POST /network/v2.0/subnets {"subnet": {"network_id": "NETWORK", "cidr": "fd00::/64", "ip_version": 6, "gateway_ip": "fd00::1", "ipv6_address_mode": "slaac"}}
PUT /network/v2.0/subnets/{id} {"subnet": {"gateway_ip": null, "dns_nameservers": ["192.0.2.1"], "allocation_pools": [{"start": "192.168.0.9", "end": "192.168.0.99"}], "host_routes": [{"destination": "10.0.0.0/8", "nexthop": "192.168.0.2"}]}}
POST /network/v2.0/ports {"port": {"network_id": "NETWORK", "mac_address": "02:00:00:00:00:01", "fixed_ips": [{"ip_address": "192.168.0.50"}], "security_groups": [], "binding:host_id": "host1"}}
PUT /network/v2.0/ports/{id} {"port": {"device_id": "d", "fixed_ips": [{"ip_address": "192.168.0.51"}], "allowed_address_pairs": [{"ip_address": "10.0.0.0/8", "mac_address": "02:00:00:00:00:02"}], "extra_dhcp_opts": [{"opt_name": "mtu", "opt_value": "1300", "ip_version": 4}]}}
PUT /network/v2.0/quotas/{id} {"quota": {"port": 99, "network": "-1", "force": true}}
POST /ferry/v1/servers/{id}/moves/dry-run {"flavor_id": "huge", "host": "host2", "no_force": true}
POST /ferry/v1/servers/dry-run {"flavor_id": "small", "image_id": "IMAGE", "availability_zone": "nova", "hints": {"group": ["g"]}}
`

var (
	oddTexts = []string{
		"", " ", "0", "-1", "9223372036854775808", "1e9", "NaN", "true", "\x00", "\xff", "(", "%",
		"../..", "'", "🚢", "0000-01-01", strings.Repeat("é", 300),
	}
	oddJSON = []string{
		`null`, `true`, `0`, `-1`, `1.5`, `1e30`, `2147483648`, `9223372036854775807`,
		`[]`, `{}`, `[null]`, `[[]]`, `{"": null}`, `{"a": {}}`, `"\ud800"`,
		`"` + strings.Repeat("x", 70_000) + `"`,
	}
	queryKeys = strings.Fields(
		`limit marker offset sort sort_key sort_dir name status ip tags locked changes-since changes-before created_at all_tenants
		deleted host user_id project_id tenant_id minRam is_public start end after since id tag server with_servers hypervisor_hostname_pattern
		metadata bootable size fields fixed_ips device_id shared page_reverse changed_since`,
	)
	oddText = rapid.OneOf(rapid.SampledFrom(oddTexts), rapid.String())
)

// mangle replaces, drops or renames one part of a JSON value.
func mangle(t *rapid.T, value json.RawMessage) json.RawMessage {
	var object map[string]json.RawMessage
	var list []json.RawMessage
	how := rapid.IntRange(0, 9).Draw(t, "how")
	switch {
	case how < 9 && json.Unmarshal(value, &object) == nil && len(object) > 0:
		key := rapid.SampledFrom(slices.Sorted(maps.Keys(object))).Draw(t, "key")
		if how == 8 {
			object[oddText.Draw(t, "new key")] = object[key]
		}
		object[key] = mangle(t, object[key])
		if how >= 7 {
			delete(object, key)
		}
		return json.RawMessage(JSONf("%s", object))
	case how < 9 && json.Unmarshal(value, &list) == nil && len(list) > 0:
		list[0] = mangle(t, list[0])
		return json.RawMessage(JSONf("%s", list))
	case how%2 == 0:
		return json.RawMessage(JSONf("%s", oddText.Draw(t, "text")))
	}
	return json.RawMessage(rapid.SampledFrom(oddJSON).Draw(t, "value"))
}

// A panic would break the connection, which fails the test too. For a long run, give -rapid.checks.
func TestNoRequestGetsA500(t *testing.T) {
	c := newCloud(t, 2, oneNetwork, SimulatedOVN, "log.level=error")
	owner, _, _, ids := c.createOneOfEach()
	valid := strings.Split(strings.TrimSpace(strings.
		NewReplacer("IMAGE", c.image, "PROJECT", owner.ProjectID, "NETWORK", ids["networks"]).Replace(validRequests)), "\n")
	reads := slices.DeleteFunc(c.routes(), func(r route) bool {
		return r.method != http.MethodGet || strings.Contains(r.pattern, "{rest}")
	})
	rapid.Check(t, func(t *rapid.T) {
		u := c.admin.At(rapid.SampledFrom([]string{"2.93", "2.84", "2.84", "2.1", "2.36", "2.52"}).Draw(t, "version"))
		send := func(method, path, body string) {
			if status := u.Status(method, path, body); status >= 500 {
				t.Fatalf("%s %s %.2000s: %d", method, path, body, status)
			}
		}
		for range 4 {
			words := strings.SplitN(rapid.SampledFrom(valid).Draw(t, "request"), " ", 3)
			body := mangle(t, json.RawMessage(words[2]))
			if rapid.IntRange(0, 9).Draw(t, "cut") == 9 {
				body = body[:rapid.IntRange(0, len(body)).Draw(t, "length")]
			}
			send(words[0], route{pattern: words[1]}.fill(ids), string(body))
		}

		read := rapid.SampledFrom(reads).Draw(t, "route")
		query := url.Values{rapid.SampledFrom(queryKeys).Draw(t, "key"): rapid.SliceOfN(oddText, 1, 2).Draw(t, "values")}
		send(read.method, read.fill(ids)+"?"+query.Encode(), "")
		odd := maps.Clone(ids)
		text := url.PathEscape(oddText.Draw(t, "id"))
		for collection := range odd {
			odd[collection] = text
		}
		send(read.method, read.fill(odd), "")
	})
}
