package simcloud_test

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/ferry/ferry/test/apitest"
)

const nobody = "00000000-0000-4000-8000-000000000000"

// postWithHints requests a small server with scheduler hints. more is extra JSON fields for the server
// object, starting with a comma.
func (c *cloud) postWithHints(u User, more, hints string) Reply {
	server := JSONf(`{"name": "server", "flavorRef": "small", "imageRef": %s, "networks": "none"`, c.image) + more + "}"
	return u.Post("servers", `{"server": `+server+`, "os:scheduler_hints": {`+hints+`}}`)
}

func (c *cloud) createWithHints(u User, more, hints string) Server {
	return Server{User: u, ID: c.postWithHints(u, more, hints).Want(http.StatusAccepted).Text("server/id")}
}

// builtOn waits for a server's build, and returns its host.
func (c *cloud) builtOn(s Server) string {
	s.Settles("ACTIVE")
	return s.As(c.admin).Host()
}

func failure(s Server) string {
	s.Settles("ERROR")
	return s.Show().Text("fault/message")
}

// newGroup creates a server group, and returns its id and the scheduler hint that joins it. rule is the rest
// of the group's JSON.
func newGroup(u User, rule string) (id, hint string) {
	id = u.Post("os-server-groups", `{"server_group": {"name": "group", `+rule+`}}`).
		Want(http.StatusOK).Text("server_group/id")
	return id, JSONf(`"group": %s`, id)
}

func (c *cloud) newAggregate(name, metadata string, hosts ...string) (action string) {
	id := c.admin.Post("os-aggregates", JSONf(`{"aggregate": {"name": %s}}`, name)).
		Want(http.StatusOK).Text("aggregate/id")
	action = "os-aggregates/" + id + "/action"
	c.admin.Post(action, `{"set_metadata": {"metadata": {`+metadata+`}}}`).Want(http.StatusOK)
	for _, host := range hosts {
		c.admin.Post(action, JSONf(`{"add_host": {"host": %s}}`, host)).Want(http.StatusOK)
	}
	return action
}

func TestServerGroupsAtEachMicroversion(t *testing.T) {
	c := newCloud(t, 1)
	owner, other := c.admin.NewTenant("owner", "member"), c.admin.NewTenant("other", "member")
	id, hint := newGroup(owner, `"policy": "anti-affinity", "rules": {"max_server_per_host": "2"}`)
	path := "os-server-groups/" + id
	s := c.createWithHints(owner, "", hint)
	c.builtOn(s)

	const named, owned = `{"id": %s, "name": "group", "members": [%s], `, `, "project_id": %s, "user_id": %s}`
	for version, want := range map[string]string{
		"2.12": JSONf(named+`"policies": ["anti-affinity"], "metadata": {}}`, id, s.ID),
		"2.63": JSONf(named+`"policies": ["anti-affinity"], "metadata": {}`+owned, id, s.ID, owner.ProjectID, owner.ID),
		"2.64": JSONf(named+`"policy": "anti-affinity", "rules": {"max_server_per_host": 2}`+owned,
			id, s.ID, owner.ProjectID, owner.ID),
	} {
		assert.JSONEq(t, want, owner.At(version).Get(path).Text("server_group"), version)
	}
	assert.Equal(t, JSONf("[%s]", id), s.Show().Text("server_groups"))

	second, _ := newGroup(owner.At("2.15"), `"policies": ["soft-affinity"]`)
	assert.Equal(t, []string{second}, owner.Get("os-server-groups?offset=1&limit=1").Each("server_groups", "id"))
	assert.Empty(t, other.Get("os-server-groups?all_projects=1").Each("server_groups", "id"))
	assert.Empty(t, c.admin.Get("os-server-groups").Each("server_groups", "id"))
	assert.Equal(t, []string{id, second}, c.admin.Get("os-server-groups?all_projects=1").Each("server_groups", "id"))
	other.Get(path).Want(http.StatusNotFound)
	other.Do(http.MethodDelete, path, "").Want(http.StatusNotFound)

	c.admin.Do(http.MethodPut, "os-quota-sets/"+owner.ProjectID,
		`{"quota_set": {"server_groups": 2, "server_group_members": 1}}`).Want(http.StatusOK)
	owner.Post("os-server-groups", `{"server_group": {"name": "third", "policy": "affinity"}}`).
		Refused(http.StatusForbidden, "server_groups")
	c.postWithHints(owner, "", hint).Refused(http.StatusForbidden, "server_group_members")
	s.Delete()
	assert.Equal(t, "[]", owner.Get(path).Text("server_group/members"))
	owner.Do(http.MethodDelete, path, "").Want(http.StatusNoContent)
	owner.Get(path).Want(http.StatusNotFound)
}

func TestEachPolicyPlacesItsMembers(t *testing.T) {
	c := newCloud(t, 2, "scheduler.soft_affinity_weight_multiplier=2")
	for _, test := range []struct{ rule, hosts, refusal string }{
		{`"policy": "affinity"`, "host1 host1 host1", ""},
		{`"policy": "soft-affinity"`, "host1 host1 host1", ""},
		{`"policy": "soft-anti-affinity"`, "host1 host2 host1", ""},
		{`"policy": "anti-affinity"`, "host1 host2", "host1: has 1 of the anti-affinity group's servers, and may have 1"},
		{
			`"policy": "anti-affinity", "rules": {"max_server_per_host": 2}`, "host1 host2 host1 host2",
			"host2: has 2 of the anti-affinity group's servers, and may have 2",
		},
	} {
		_, hint := newGroup(c.admin, test.rule)
		var members []Server
		for _, host := range strings.Fields(test.hosts) {
			members = append(members, c.createWithHints(c.admin, "", hint))
			assert.Equal(t, host, c.builtOn(members[len(members)-1]), test.rule)
		}
		if test.refusal != "" {
			assert.Contains(t, failure(c.createWithHints(c.admin, "", hint)), test.refusal)
		}
		for _, s := range members {
			s.Delete()
		}
	}
}

func TestAnAffinityMemberGrowsInPlaceAndMovesOnlyOnceItsGroupIsGone(t *testing.T) {
	c := newCloud(t, 2, "resize.same_host=allow")
	id, hint := newGroup(c.admin, `"policy": "affinity"`)
	s := c.createWithHints(c.admin, "", hint)
	c.builtOn(s)
	s.Act(MigrateTo("host2")).Refused(http.StatusBadRequest, "host2: has no member of the affinity group")
	s.Does(ResizeTo("large"), "VERIFY_RESIZE")
	assert.Equal(t, "host1", s.Host())
	s.Does(Confirm, "ACTIVE")
	c.admin.Do(http.MethodDelete, "os-server-groups/"+id, "").Want(http.StatusNoContent)
	s.Does(Migrate, "VERIFY_RESIZE")
}

// Without the group's filter, only the ledger enforces the policy.
func TestZ1AMoveInFlightHoldsBothItsHostsForAnAntiAffinityGroup(t *testing.T) {
	for name, settings := range map[string][]string{
		"by the filter": nil, "by the ledger": {"scheduler.enabled_filters=ComputeFilter"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCloud(t, 3, settings...)
			_, hint := newGroup(c.admin, `"policy": "anti-affinity"`)
			members := []Server{c.createWithHints(c.admin, "", hint), c.createWithHints(c.admin, "", hint)}
			require.ElementsMatch(t, []string{"host1", "host2"}, []string{c.builtOn(members[0]), c.builtOn(members[1])})

			arriving, arrive := c.hold("host3", "Start")
			statuses := make([]int, 2)
			var racers sync.WaitGroup
			for i, s := range members {
				racers.Go(func() { statuses[i] = s.Act(Migrate).Status })
			}
			racers.Wait()
			require.ElementsMatch(t, []int{http.StatusAccepted, http.StatusBadRequest}, statuses)
			winner := members[slices.Index(statuses, http.StatusAccepted)]
			loser := members[slices.Index(statuses, http.StatusBadRequest)]
			<-arriving
			assert.Contains(t, failure(c.createWithHints(c.admin, "", hint)),
				"host3: has 1 of the anti-affinity group's servers")
			plan := loser.Post("/ferry/v1/servers/"+loser.ID+"/moves/dry-run", "{}").Want(http.StatusOK)
			assert.Contains(t, plan.Text("plan/refusal"), "host3: has 1 of the anti-affinity group's servers")
			arrive()
			winner.Settles("VERIFY_RESIZE")
			loser.Act(Migrate).Refused(http.StatusBadRequest, "anti-affinity") // a revert needs the old host
			winner.Does(Confirm, "ACTIVE")
			loser.Does(Migrate, "VERIFY_RESIZE")
		})
	}
}

func TestZ2OneAttemptsExclusionsAreForgotten(t *testing.T) {
	c := newCloud(t, 3)
	s := c.admin.Boot("small", c.image)
	c.hosts["host2"].fail("Rebase", 1)
	s.Does(ResizeTo("large"), "VERIFY_RESIZE")
	require.Equal(t, "host3", s.Host(), "host1 was the source, and host2 refused")
	for _, host := range []string{"host2", "host1"} {
		s.Does(Confirm, "ACTIVE")
		s.Does(MigrateTo(host), "VERIFY_RESIZE")
		assert.Equal(t, host, s.Host())
	}
}

func TestZ3AHostWithServersKeepsItsZone(t *testing.T) {
	c := newCloud(t, 2)
	east := c.newAggregate("east", `"availability_zone": "east"`, "host1")
	west := c.newAggregate("west", `"availability_zone": "west"`)
	plain := c.newAggregate("plain", `"ssd": "true"`, "host2")
	servers := []Server{c.admin.Boot("small", c.image), c.admin.Boot("small", c.image)}
	for _, test := range []struct{ action, body, cause string }{
		{west, `{"add_host": {"host": "host1"}}`, "cannot be in both zone east and zone west"},
		{east, `{"remove_host": {"host": "host1"}}`, "has servers in zone east, so it cannot move to zone nova"},
		{west, `{"add_host": {"host": "host2"}}`, "has servers in zone nova, so it cannot move to zone west"},
		{east, `{"set_metadata": {"metadata": {"availability_zone": "north"}}}`, "cannot move to zone north"},
		{east, `{"set_metadata": {"metadata": {"availability_zone": null}}}`, "cannot move to zone nova"},
		{plain, `{"set_metadata": {"metadata": {"availability_zone": "west"}}}`, "cannot move to zone west"},
	} {
		c.admin.Post(test.action, test.body).Refused(http.StatusConflict, test.cause)
	}
	assert.Equal(t, []string{"east", "nova"}, c.admin.Get("/ferry/v1/hosts").Each("hosts", "zone"))
	c.admin.Post(plain, `{"set_metadata": {"metadata": {"availability_zone": "nova"}}}`).Want(http.StatusOK)
	servers[0].Delete()
	c.admin.Post(east, `{"remove_host": {"host": "host1"}}`).Want(http.StatusOK)
}

func TestA5BadGroupsHintsAndZonesAre400AndStoreNothing(t *testing.T) {
	c := newCloud(t, 1)
	owner := c.admin.NewTenant("owner", "member")
	theirs, _ := newGroup(c.admin, `"policy": "affinity"`)
	stranger := c.admin.Boot("small", c.image)
	for hint, cause := range map[string]string{
		`"group": "web"`:     `group has "web", which is not a UUID`,
		`"group": ""`:        "not a UUID",
		`"group": null`:      "not a UUID",
		`"group": 7`:         "not a UUID",
		`"group": {"id": 1}`: "not a UUID",
		`"group": []`:        "must be one server group's id",
		JSONf(`"group": [%s, %s]`, theirs, nobody):     "must be one server group's id",
		JSONf(`"group": %s`, nobody):                   "could not be found",
		JSONf(`"group": %s`, theirs):                   "could not be found",
		`"same_host": ["x"]`:                           "not a UUID",
		JSONf(`"same_host": %s`, stranger.ID):          "could not be found",
		JSONf(`"different_host": [%s]`, nobody):        "could not be found",
		`"": "x"`:                                      "must not be empty",
		JSONf(`"rack": %s`, strings.Repeat("x", 4097)): "the limit is 4096",
	} {
		c.postWithHints(owner, "", hint).Refused(http.StatusBadRequest, cause)
	}
	for field, cause := range map[string]string{
		`"availability_zone": ""`:                            "availability_zone",
		`"availability_zone": ":"`:                           "must be ZONE or ZONE:HOST",
		`"availability_zone": "nova:"`:                       "must be ZONE or ZONE:HOST",
		`"availability_zone": "a:b:c:d"`:                     "must be ZONE or ZONE:HOST",
		`"availability_zone": "nova:host9"`:                  "host9 could not be found",
		`"availability_zone": "mars"`:                        `no host is in zone "mars"`,
		`"availability_zone": "nova:host1", "host": "host1"`: "Name the host once",
		`"host": "host1", "hypervisor_hostname": "host2"`:    "one hypervisor",
	} {
		c.postWithHints(c.admin, ", "+field, "").Refused(http.StatusBadRequest, cause)
	}
	c.postWithHints(c.admin.At("2.73"), `, "host": "host1"`, "").Want(http.StatusBadRequest)
	for _, field := range []string{`"host": "host1"`, `"availability_zone": "nova:host1"`} {
		c.postWithHints(owner, ", "+field, "").Refused(http.StatusForbidden, "only an administrator")
	}
	for version, rules := range map[string][]string{
		"2.14": {`"policies": ["soft-affinity"]`},
		"2.63": {
			`"policies": []`, `"policies": null`, `"policies": [""]`, `"policies": [null]`,
			`"policies": ["affinity", "anti-affinity"]`, `"policy": "affinity"`,
		},
		"2.64": {
			`"policies": ["affinity"]`, `"policy": "near"`, `"rules": {}`,
			`"policy": "affinity", "rules": {"max_server_per_host": 2}`,
			`"policy": "anti-affinity", "rules": {"max_server_per_host": 0}`,
			`"policy": "anti-affinity", "rules": {"most": 1}`, `"policy": "affinity", "name": " "`,
		},
	} {
		for _, rule := range rules {
			owner.At(version).Post("os-server-groups", `{"server_group": {"name": "group", `+rule+`}}`).
				Want(http.StatusBadRequest)
		}
	}
	action := c.newAggregate("rack", "")
	for _, zone := range []string{"", "a:b"} {
		c.admin.Post("os-aggregates", JSONf(`{"aggregate": {"name": "zone", "availability_zone": %s}}`, zone)).
			Refused(http.StatusBadRequest, "availability_zone")
		c.admin.Post(action, JSONf(`{"set_metadata": {"metadata": {"availability_zone": %s}}}`, zone)).
			Refused(http.StatusBadRequest, "availability_zone")
	}
	for key, value := range map[string]string{
		"ram_allocation_ratio": "0", "cpu_allocation_ratio": "1,5", "ram_weight_multiplier": "NaN",
	} {
		c.admin.Post(action, JSONf(`{"set_metadata": {"metadata": {%s: %s}}}`, key, value)).
			Refused(http.StatusBadRequest, key)
	}
	assert.Equal(t, []string{stranger.ID}, c.admin.Get("servers?all_tenants=1").Each("servers", "id"))
	assert.Equal(t, []string{"[]"}, c.admin.Get("os-server-groups?all_projects=1").Each("server_groups", "members"))
	assert.Equal(t, []string{"{}"}, c.admin.Get("os-aggregates").Each("aggregates", "metadata"))
}

func TestHintsHoldForMovesUntilTheirServersAreDeleted(t *testing.T) {
	c := newCloud(t, 3)
	// The creates do not wait for each other, so a hint may name a server that has no host yet.
	first := c.createWithHints(c.admin, "", "")
	near := c.createWithHints(c.admin, "", JSONf(`"same_host": %s`, strings.ToUpper(first.ID)))
	second := c.createWithHints(c.admin, "", JSONf(`"different_host": %s`, first.ID))
	apart := c.createWithHints(c.admin, "", JSONf(`"different_host": [%s, %s]`, first.ID, second.ID))
	assert.Equal(t, []string{"host1", "host1", "host2", "host3"}, []string{
		c.builtOn(first), c.builtOn(near), c.builtOn(second), c.builtOn(apart),
	})

	near.Act(Migrate).Refused(http.StatusBadRequest, "host2: has no server that the same_host hint names")
	apart.Act(MigrateTo("host1")).Refused(http.StatusBadRequest, "host1: has a server that the different_host hint names")
	first.Delete()
	near.Does(Migrate, "VERIFY_RESIZE")
	apart.Does(Migrate, "VERIFY_RESIZE")
	assert.Equal(t, "host1", apart.Host())
}

func TestANamedHostMustPassTheFiltersAndGivesItsRealZone(t *testing.T) {
	c := newCloud(t, 3)
	c.newAggregate("east", `"availability_zone": "east"`, "host2", "host3")
	named := c.createWithHints(c.admin, `, "availability_zone": "nova:host3"`, "")
	assert.Equal(t, "host3", c.builtOn(named))
	assert.Equal(t, "east", named.Show().Text("OS-EXT-AZ:availability_zone"))
	named.Act(MigrateTo("host1")).Refused(http.StatusBadRequest, "host1: is in zone nova, not east")
	named.Does(Migrate, "VERIFY_RESIZE")

	for _, field := range []string{
		`"host": "host3"`, `"hypervisor_hostname": "host3"`,
		`"availability_zone": ":host3"`, `"availability_zone": "east:host3:host3"`,
	} {
		assert.Equal(t, "host3", c.builtOn(c.createWithHints(c.admin, ", "+field, "")), field)
	}
	assert.Equal(t, "No valid host was found. host3: is in zone east, not nova",
		failure(c.createWithHints(c.admin, `, "host": "host3", "availability_zone": "nova"`, "")))
	c.setService("host3", `{"status": "disabled"}`)
	assert.Equal(t, "No valid host was found. host3: is disabled",
		failure(c.createWithHints(c.admin, `, "availability_zone": "east:host3"`, "")))
}

func (c *cloud) plan(u User, flavor, more string) Reply {
	return u.Post("/ferry/v1/servers/dry-run", JSONf(`{"flavor_id": %s, "image_id": %s`, flavor, c.image)+more+"}")
}

func TestRatiosAndReservationsReachTheSchedulerAndTheLedger(t *testing.T) {
	for name, filters := range map[string]string{"RamFilter": "RamFilter", "ledger": "ComputeFilter"} {
		t.Run(name, func(t *testing.T) {
			c := newCloud(t, 2, "compute.memory_mb=2048",
				"scheduler.ram_allocation_ratio=0.5", "scheduler.enabled_filters="+filters)
			c.addHost("host3", "compute.ram_allocation_ratio=0.25")
			c.addHost("host4", "compute.ram_allocation_ratio=1", "compute.reserved_host_memory_mb=48")
			action := c.newAggregate("rack", `"ram_allocation_ratio": "0.75"`, "host2", "host3")
			plan := c.plan(c.admin, "large", "").Want(http.StatusOK).Part("plan")
			assert.Equal(t, slices.Repeat([]string{name}, 4), plan.Each("hosts", "filter"))
			for _, reason := range []string{
				"host1: needs 2048 MiB of RAM, has 1024", "host2: needs 2048 MiB of RAM, has 1536",
				"host3: needs 2048 MiB of RAM, has 512", "host4: needs 2048 MiB of RAM, has 2000",
			} {
				assert.Contains(t, plan.Text("refusal"), reason)
			}
			c.admin.Post(action, `{"set_metadata": {"metadata": {"ram_allocation_ratio": "1"}}}`).Want(http.StatusOK)
			assert.Equal(t, "host2", c.admin.Boot("large", c.image).Host())
			assert.Equal(t, "0 2048 0 48", c.usedRAM())
			assert.Equal(t, "48", c.admin.Get("/ferry/v1/hosts/host4").Text("host/ram_mib/reserved"))

			require.False(t, c.plan(c.admin, "large", "").Has("plan/host"))
			c.stops["host4"]()
			c.hosts["host4"].cfg.Compute.ReservedMemoryMB = 0
			c.startAgent("host4")
			Until(t, "a heartbeat frees the reserve", func() bool { return c.plan(c.admin, "large", "").Has("plan/host") })
		})
	}
}

func TestADryRunExplainsEachHostToAdministratorsAndCountsThemForOwners(t *testing.T) {
	c := newCloud(t, 4, "scheduler.enabled_filters=ComputeFilter,IoOpsFilter,RamFilter",
		"scheduler.max_io_ops_per_host=1", "scheduler.base_image_weight_multiplier=2")
	owner := c.admin.NewTenant("owner", "member")
	c.setService("host4", `{"status": "disabled"}`)
	s := c.admin.Create("first", "large", c.image, "")
	require.Equal(t, "host1", c.builtOn(s))
	Until(t, "host1 reports its base image", func() bool {
		return c.plan(c.admin, "small", "").Text("plan/host") == "host1"
	})
	building, built := c.hold("host2", "Start")
	busy := c.createWithHints(c.admin, `, "host": "host2"`, "")
	<-building

	const tally = `"passed": 2, "tally": [{"filter": "IoOpsFilter", "reason": "is busy with other builds and moves", "hosts": 1},
		{"filter": "ComputeFilter", "reason": "is disabled", "hosts": 1}]`
	assert.JSONEq(t, `{`+tally+`}`, c.plan(owner, "small", "").Text("plan"))
	assert.JSONEq(t, `{"host": "host1", `+tally+`, "hosts": [
		{"host": "host1", "weight": 2.875, "scores": [{"weigher": "ram", "raw": 14336, "value": 0.875}, {"weigher": "base_image", "raw": 1, "value": 2}]},
		{"host": "host3", "weight": 1, "scores": [{"weigher": "ram", "raw": 16384, "value": 1}, {"weigher": "base_image", "raw": 0, "value": 0}]},
		{"host": "host2", "weight": 0, "filter": "IoOpsFilter", "reason": "has 1 builds and moves under way, and may have 1"},
		{"host": "host4", "weight": 0, "filter": "ComputeFilter", "reason": "is disabled"}]}`,
		c.plan(c.admin, "small", "").Text("plan"))
	move := s.Post("/ferry/v1/servers/"+s.ID+"/moves/dry-run", "{}").Want(http.StatusOK).Part("plan")
	assert.Equal(t, "host3", move.Text("destination"))
	assert.Equal(t, []string{"", "IoOpsFilter", "ComputeFilter", "source"}, move.Each("hosts", "filter"))
	built()
	c.builtOn(busy)

	c.admin.NewFlavor("tall", `"vcpus": 1, "ram": 20000, "disk": 1`)
	refused := c.plan(owner, "tall", "").Want(http.StatusOK)
	assert.Equal(t, "No valid host was found. 3 hosts: no room for 20000 MiB of RAM; 1 host: is disabled",
		refused.Text("plan/refusal"))
	assert.NotRegexp(t, `host\d`, string(refused.Body))
	c.plan(owner, "small", `, "host": "host1"`).Want(http.StatusForbidden)
	c.plan(owner, "none", "").Refused(http.StatusBadRequest, "none")
	c.admin.Do(http.MethodPut, "os-quota-sets/"+owner.ProjectID, `{"quota_set": {"instances": 0}}`).Want(http.StatusOK)
	c.plan(owner, "small", "").Refused(http.StatusForbidden, "Quota exceeded")
	assert.Equal(t, "2048 512 0 0", c.usedRAM())
	assert.Len(t, c.admin.Get("servers?all_tenants=1").Each("servers", "id"), 2)
}

func TestAPluginThatFailsIsNamedAndTheSchedulerGoesOn(t *testing.T) {
	dir := t.TempDir()
	script := `while read -r line; do id=${line#*:}; case $line in *'"name":"large"'*|*'"crash"'*) exit 1;; esac; echo '{"id": '${id%%,*}', "refused": {"host1": "no"}}'; done`
	require.NoError(t, os.WriteFile(filepath.Join(dir, "plugin"), []byte(script), 0o600))
	c := newCloud(t, 3, "scheduler.plugin_timeout=1m",
		JSONf(`scheduler.filters=[{name="picky", command=["sh", %s]}]`, filepath.Join(dir, "plugin")))
	owner := c.admin.NewTenant("owner", "member")
	assert.Equal(t, "The scheduler plugin picky failed", failure(c.createWithHints(owner, "", `"crash": true`)))
	s := owner.Boot("small", c.image).As(c.admin)
	assert.Equal(t, "host2", s.Host())
	s.Act(ResizeTo("large")).
		Refused(http.StatusInternalServerError,
			"The scheduler plugin picky failed: it exited with no answer (exit status 1)")
	s.Does(Migrate, "VERIFY_RESIZE")
	assert.Equal(t, "host3", s.Host())
}
