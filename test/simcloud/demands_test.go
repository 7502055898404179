package simcloud_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/ferry/ferry/internal/demand"
	. "github.com/ferry/ferry/test/apitest"
)

// flavorWith makes a small flavor with extra specs, which are given as JSON without its braces.
func (c *cloud) flavorWith(name, specs string) string {
	c.admin.NewFlavor(name, `"vcpus": 2, "ram": 512, "disk": 1`)
	c.admin.Post("flavors/"+name+"/os-extra_specs", `{"extra_specs": {`+specs+`}}`).Want(http.StatusOK)
	return name
}

func (c *cloud) imageWith(properties string) string {
	id, reply := c.admin.Upload(`{"disk_format": "raw", "visibility": "public", `+properties+`}`, []byte("any bytes"))
	reply.Want(http.StatusNoContent)
	return id
}

func TestADemandThatCannotBeHonouredIsRefusedByName(t *testing.T) {
	c := newCloud(t, 2)
	s := c.admin.Boot("small", c.image)
	for i, spec := range []string{
		"pci_passthrough:alias=gpu:2", "resources:VGPU=1", "resources1:CUSTOM_FPGA=1",
		"accel:device_profile=p", "hw:cpu_policy=dedicated", "hw:numa_nodes=2",
		"hw:mem_page_size=1GB", "hw:mem_encryption=true", "quota:cpu_quota=1000",
		"hw:cpu_sokets=2", "hw:cpu_sockets=3", "hw:watchdog_action=explode",
		"os:secure_boot=required", "hw:tpm_model=tpm-crb", "trait:HW_NO_SUCH_THING=required", "quota:vif_inbound_peak=5",
	} {
		key, value, _ := strings.Cut(spec, "=")
		flavor := c.flavorWith(fmt.Sprint("f", i), JSONf(`%s: %s`, key, value))
		c.postServer(c.admin, JSONf(`, "flavorRef": %s`, flavor)).Refused(400, key)
		c.admin.Post("/ferry/v1/servers/dry-run", JSONf(`{"flavor_id": %s, "image_id": %s}`, flavor, c.image)).
			Refused(400, key)
		s.Act(ResizeTo(flavor)).Refused(400, key)
	}
	for _, property := range []string{
		"os_secure_boot=required", "hw_numa_nodes=2", "hw_disk_bus=floppy",
		"kernel_id=k", "hw_architecture=sparc", "hw_nic_model=e1000", "img_signature=x",
	} {
		key, value, _ := strings.Cut(property, "=")
		reply := c.postServer(c.admin, JSONf(`, "imageRef": %s`, c.imageWith(JSONf(`%s: %s`, key, value))))
		if key == "hw_architecture" { // the scheduler judges it
			refused := Server{User: c.admin, ID: reply.Want(http.StatusAccepted).Text("server/id")}
			assert.Contains(t, refused.Settles("ERROR").Text("failure"), "sparc")
			refused.Delete()
			continue
		}
		reply.Refused(400, key)
	}
	for _, hint := range []string{"query", "target_cell", "build_near_host_ip"} {
		c.postServer(c.admin, JSONf(`}, "os:scheduler_hints": {%s: "10.0.0.1"`, hint)).Refused(400, hint)
	}
	c.postServer(c.admin, `, "security_groups": [{"name": "default"}]`).Refused(400, "no firewall")
	aggregate := "os-aggregates/" + c.admin.Post("os-aggregates", `{"aggregate": {"name": "a"}}`).Text("aggregate/id")
	for _, key := range []string{"max_instances_per_host", "instance_type", "pci_weight_multiplier"} {
		c.admin.Post(aggregate+"/action", JSONf(`{"set_metadata": {"metadata": {%s: "1"}}}`, key)).Refused(400, key)
	}
	assert.JSONEq(t, `{}`, c.admin.Get(aggregate).Text("aggregate/metadata"))
	assert.Equal(t, []string{s.ID}, c.admin.Get("servers").Each("servers", "id"))
	assert.Equal(t, "create", s.Latest().Text("action"))

	c.admin.Boot(c.flavorWith("free", `"billing:tier": "gold", "hw:cpu_policy": "shared"`),
		c.imageWith(`"team": "web", "os_distro": "debian"`))
}

func TestTraitsDecideWhereAServerMayGo(t *testing.T) {
	c := newCloud(t, 3)
	trait := func(method, host, name string) Reply {
		return c.admin.Do(method, "/ferry/v1/hosts/"+host+"/traits/"+name, "")
	}
	trait(http.MethodPut, "host2", "CUSTOM_NVME").Want(http.StatusNoContent)
	trait(http.MethodPut, "host2", "HW_CPU_X86_AVX2").Refused(400, "CUSTOM_")
	trait(http.MethodPut, "host9", "CUSTOM_NVME").Want(http.StatusNotFound)
	assert.Contains(t, c.admin.Get("/ferry/v1/hosts/host2").Text("traits"), "CUSTOM_NVME")

	s := c.admin.Boot(c.flavorWith("fast", `"trait:CUSTOM_NVME": "required"`), c.image)
	assert.Equal(t, "host2", s.Host())
	s.Act(Migrate).Refused(400, "CUSTOM_NVME")
	trait(http.MethodPut, "host3", "CUSTOM_NVME").Want(http.StatusNoContent)
	s.Does(Migrate, "VERIFY_RESIZE")
	assert.Equal(t, "host3", s.Host())

	plain := c.admin.Boot("small", c.imageWith(`"trait:CUSTOM_NVME": "forbidden"`))
	assert.Equal(t, "host1", plain.Host())
	plain.Act(ResizeTo("fast")).Refused(400, "both required and forbidden")
	trait(http.MethodDelete, "host2", "CUSTOM_NVME").Want(http.StatusNoContent)
	plain.Does(Migrate, "VERIFY_RESIZE")
	assert.Equal(t, "host2", plain.Host())
}

func TestAServerStoredWithARefusedDemandStillStartsAndMoves(t *testing.T) {
	c := newCloud(t, 2)
	s := c.admin.Boot(c.flavorWith("gpu", `"team": "ml"`), c.image)
	require.NoError(t, c.backends.DB.Tx(t.Context(), func(tx *gorm.DB) error {
		return errors.Join(
			tx.Exec(`UPDATE servers SET flavor = REPLACE(flavor, '"team"', '"pci_passthrough:alias"')`).Error,
			tx.Exec(`UPDATE flavors SET extra_specs = REPLACE(extra_specs, '"team"', '"pci_passthrough:alias"')`).Error,
		)
	}))
	assert.Equal(t, "ml", c.admin.Get("flavors/gpu").Text("flavor/extra_specs/pci_passthrough:alias"))
	s.Does(Stop, "SHUTOFF")
	s.Does(Start, "ACTIVE")
	s.Does(Migrate, "VERIFY_RESIZE")
	s.Does(Confirm, "ACTIVE")
	diagnosis := c.runDoctor(`{}`)
	assert.Equal(t, "true", diagnosis.Text("agrees"))
	assert.ElementsMatch(t, []string{
		"flavor gpu is refused at a create or a resize, for pci_passthrough:alias",
		"runs without what its flavor or its image asks for by pci_passthrough:alias",
	}, diagnosis.Each("findings", "detail"))
	s.Does(ResizeTo("large"), "VERIFY_RESIZE")
}

// A filter value that matches nothing must either give an empty list, or be refused with an error that names
// the filter or the value.
func TestNoFilterOfAListIsIgnored(t *testing.T) {
	c := newCloud(t, 2, oneNetwork, SimulatedOVN)
	_, _, s, _ := c.createOneOfEach()
	c.admin.Post("os-keypairs", JSONf(`{"keypair": {"name": "k", "public_key": %s}}`, publicKey)).Want(http.StatusCreated)
	c.admin.Post("/identity/v3/users/"+c.admin.ID+"/application_credentials",
		`{"application_credential": {"name": "ci"}}`).Want(http.StatusCreated)
	const past, future = "2001-01-01T00:00:00Z", "2099-01-01T00:00:00Z"
	unmatched := map[string]string{
		"changes-since":    future,
		"changes-before":   past,
		"end":              past + "&start=2000-01-01T00:00:00Z",
		"created_at":       past,
		"updated_at":       past,
		"launched_at":      past,
		"terminated_at":    past,
		"not-tags":         "k",
		"not-tags-any":     "k",
		"deleted":          "true",
		"locked":           "true",
		"hidden":           "true",
		"protected":        "true",
		"os_hidden":        "true",
		"is_domain":        "true",
		"enabled":          "false",
		"is_public":        "false",
		"size_max":         "-1",
		"virtual_size_max": "-1",
		"min_ram_max":      "-1",
		"min_disk_max":     "-1",
	}
	length := func(r Reply) int {
		var body map[string]json.RawMessage
		require.NoError(t, json.Unmarshal(r.Body, &body))
		for key := range body {
			if !strings.HasSuffix(key, "links") && body[key][0] == '[' {
				return len(r.Each(key, "id"))
			}
		}
		return -1
	}
	for _, list := range demand.Lists {
		id := map[bool]string{true: s.ID, false: c.admin.ID}[strings.Contains(list.Path, "/servers/")]
		u, path := c.admin, strings.Replace(list.Path, "{id}", id, 1)+"?"
		switch list.Path {
		case demand.ImageProxy.Path:
			u = u.At("2.35")
		case demand.Servers.Path:
			path += "all_tenants=1&"
		case demand.ServerGroups.Path:
			path += "all_projects=1&"
		}
		require.Positive(t, length(u.Get(path).Want(http.StatusOK)), path)
		for _, key := range list.Filters {
			query := path + strings.Replace(key, "*", "x", 1) + "=" + cmp.Or(unmatched[key], "987654")
			if reply := u.Get(query); reply.Status == http.StatusOK {
				assert.Zero(t, length(reply), query)
			} else {
				assert.Contains(t, []int{400, 404}, reply.Status, query)
				assert.Regexp(t, "(?i)987654|"+key, reply.Message(), query)
			}
		}
		for _, key := range list.Sorts {
			u.Get(path + "sort_key=" + key).Want(http.StatusOK)
		}
		for key := range list.Refused {
			u.Get(path+key+"=1").Refused(400, key)
		}
		assert.Equal(t, http.StatusBadRequest, u.Get(path+"sort_key=colour").Status, path)
	}
}

func TestWhatAutomationAsksOfAServerIsAnswered(t *testing.T) {
	c := newCloud(t, 1)
	s := c.admin.Boot("small", c.image)
	assert.JSONEq(t, `{"security_groups": []}`,
		string(s.Get("servers/"+s.ID+"/os-security-groups").Want(http.StatusOK).Body))
	old := c.admin.At("2.1")
	assert.Equal(t, []string{c.image}, old.Get("images/detail?name=image&status=active").Each("images", "id"))
	assert.Equal(t, "ACTIVE", old.Get("images/"+c.image).Text("image/status"))
	c.admin.Get("images").Want(http.StatusNotFound)
}

func TestAnEvacuationTakesNovasAdminPassAndForce(t *testing.T) {
	c := newCloud(t, 2, "conductor.service_down_time=3s")
	c.share()
	s := c.admin.Create("server", "small", c.image, `, "host": "host1"`)
	s.Settles("ACTIVE")
	c.powerOff("host1")
	c.setService("host1", `{"forced_down": true}`)
	old := s.As(c.admin.At("2.29"))
	old.Act(`{"evacuate": {"force": true}}`).Refused(400, "it needs a host")
	Until(t, "the evacuation is accepted", func() bool {
		return old.Act(`{"evacuate": {"host": "host2", "force": true, "adminPass": "new"}}`).Status == http.StatusOK
	})
	s.Settles("ACTIVE")
	assert.Equal(t, "host2", s.Host())
}
