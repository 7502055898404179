package simcloud_test

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/ferry/ferry/cli/serve"
	"github.com/ferry/ferry/internal/config"
	. "github.com/ferry/ferry/test/apitest"
)

func TestFlatNetworksFollowTheSettingsAndKeepAddressesWithNoOVN(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, database string) {
		const spare = `{name="spare", bridge="br1", cidr="10.1.0.0/24"}`
		c := newCloud(t, 1, database, strings.TrimSuffix(oneNetwork, "]")+", "+spare+"]")
		owner := c.admin.NewTenant("owner", "member")
		// Earlier releases derived these ids, and clients have stored them.
		lan := Resource{User: owner, Kind: "network", ID: "622bbff7-1f6c-570b-b49d-8acf5d2bc2b3"}
		subnet := Resource{User: owner, Kind: "subnet", ID: "840d718d-207f-571f-b5c7-75fe1ff78e3d"}
		assert.Equal(t, `lan  true ACTIVE false ["`+subnet.ID+`"]`,
			attributesIn(lan.Show(), "name", "project_id", "shared", "status", "port_security_enabled", "subnets"))
		assert.Equal(t, `lan 10.0.0.1 false [{"start":"10.0.0.1","end":"10.0.0.254"}]`,
			attributesIn(subnet.Show(), "name", "gateway_ip", "enable_dhcp", "allocation_pools"))
		refusesWhatNeedsOVN(t, lan, subnet, c.admin)

		port := lan.NewPort(withIP("10.0.0.9"))
		c.admin.Do(http.MethodPut, Neutron+"quotas/"+owner.ProjectID, `{"quota": {"port": 1}}`).Want(http.StatusOK)
		lan.AskForPort("").RefusedAs(409, "OverQuota")
		withPort := JSONf(`, "networks": [{"port": %s}, {"uuid": %s}]`, port.ID, lan.ID)
		s := owner.Create("first", "small", c.image, withPort)
		s.Settles("ACTIVE")
		assert.Equal(t, "ACTIVE compute:nova "+s.ID, attributesIn(port.Show(), "status", "device_owner", "device_id"))
		port.AskToDelete().RefusedAs(409, "PortInUse")
		port.AskToSet(withIP("10.0.0.20")[1:]).Refused(409, "Detach it first")
		port.AskToSet(`"device_id": ""`).RefusedAs(409, "PortBound")
		port.Set(JSONf(`"name": "kept", "device_id": %s`, s.ID))

		followsTheSettings(c, lan, subnet)

		// The guest may run on while its host is silent, so neither of its addresses is free.
		c.admin.Do(http.MethodDelete, Neutron+"quotas/"+owner.ProjectID, "").Want(http.StatusNoContent)
		c.stops["host1"]()
		c.setService("host1", `{"forced_down": true}`)
		s.Do(http.MethodDelete, "servers/"+s.ID, "").Want(http.StatusNoContent)
		Until(t, "the port is free", func() bool { return port.Show().Text("device_id") == "" })
		owner.Post("servers", JSONf(`{"server": {"name": "second", "flavorRef": "small", "imageRef": %s`, c.image)+
			withPort+"}}").Refused(409, "may be running")
		port.AskToSet(withIP("10.0.0.20")[1:]).Refused(409, "may be running")
		port.Delete()
		for _, ip := range []string{"10.0.0.9", "10.0.0.10"} {
			lan.AskForPort(withIP(ip)).RefusedAs(409, "IpAddressAlreadyAllocated")
		}
		c.startAgent("host1")
		for _, ip := range []string{"10.0.0.9", "10.0.0.10"} {
			Until(t, ip+" is free", func() bool { return lan.AskForPort(withIP(ip)).Status == http.StatusCreated })
		}
	})
}

func refusesWhatNeedsOVN(t *testing.T, lan, subnet Resource, admin User) {
	lan.AskFor("network", "").Refused(400, "network.ovn_nb_connection")
	lan.As(admin).AskForSubnet("10.5.0.0/24", "").Refused(400, "network.ovn_nb_connection")
	for _, flat := range []Resource{lan, subnet} {
		flat.As(admin).AskToSet(`"name": "other"`).Refused(400, "network.flat")
		flat.As(admin).AskToDelete().Refused(400, "network.flat")
	}
	for fields, cause := range map[string]string{
		`"security_groups": ["g"]`:                                      "no security groups",
		`"port_security_enabled": true`:                                 "no port security",
		`"allowed_address_pairs": [{"ip_address": "10.0.0.8"}]`:         "no allowed address pairs",
		`"extra_dhcp_opts": [{"opt_name": "mtu", "opt_value": "1300"}]`: "no DHCP options",
		`"admin_state_up": false`:                                       "admin_state_up",
		withIP("10.0.0.1")[1:]:                                          "not one that network lan offers",
	} {
		lan.AskForPort(", "+fields).Refused(400, cause)
	}
	assert.Empty(t, lan.Find("security_group", "", "id"))
	assert.NotContains(t, lan.Find("extension", "", "alias"), "security-group")
}

// followsTheSettings changes network.flat while lan has ports, and puts lan back at the end.
func followsTheSettings(c *cloud, lan, subnet Resource) {
	t := c.t
	restartWith := func(setting string) {
		c.stops[string(serve.Conductor)]()
		cfg := config.Default()
		require.NoError(t, cfg.Override(setting))
		c.cfg.Network.Flat = cfg.Network.Flat
		c.startRole(serve.Conductor)
	}
	// This is the state after an upgrade, if the network had already left the settings.
	require.NoError(t, c.backends.DB.Tx(t.Context(), func(tx *gorm.DB) error {
		return cmp.Or(tx.Exec("DELETE FROM networks WHERE id = ?", lan.ID).Error,
			tx.Exec(`UPDATE servers SET ports = '[{"network": "lan"}]'`).Error,
			tx.Exec("DELETE FROM subnets WHERE id = ?", subnet.ID).Error)
	}))
	restartWith(`network.flat=[]`)
	Until(t, "only the network with ports is left", func() bool {
		return slices.Equal([]string{"lan"}, lan.Find("network", "", "name"))
	})
	assert.Equal(t, "10.0.0.0/24 10.0.0.1", attributesIn(subnet.Show(), "cidr", "gateway_ip"))
	lan.As(c.admin).AskForPort("").Refused(400, "no longer in network.flat")

	restartWith(strings.Replace(oneNetwork, "}", `, last="10.0.0.99"}`, 1))
	Until(t, "the pool is narrower", func() bool { return subnet.Show().Text("allocation_pools/0/end") == "10.0.0.99" })
}
